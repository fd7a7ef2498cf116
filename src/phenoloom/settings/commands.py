"""The commands: what each does, takes and writes. Their options load only when asked for."""

from importlib import import_module
from typing import Literal, NamedTuple

lazy from phenoloom.settings.options import Options

STUDIES = ("topics", "journeys", "signatures", "screen", "onset")


class Command(NamedTuple):
    purpose: str
    options: str  # a class, as "module.Class" within this package
    inputs: tuple[str, ...] = ("data",)
    writes: Literal["OUT", "FILE.csv"] | None = "OUT"

    def settings(self) -> type[Options]:
        module, name = self.options.split(".")
        kind: type[Options] = getattr(import_module(f"phenoloom.settings.{module}"), name)
        return kind


COMMANDS = {
    "discover": Command("Check the data, and run every study that it supports.", "discover.DiscoverSettings"),
    "demo": Command("Simulate a population, and run all five studies on it.", "discover.DemoSettings", ()),
    "topics": Command("Find diseases that cluster beyond age and sex.", "topics.TopicsSettings"),
    "journeys": Command("Turn hospital stays into vectors, and cluster them.", "journeys.JourneysSettings"),
    "signatures": Command(
        "Find independent sources of disease, and their part in an outcome.", "signatures.SignaturesSettings"
    ),
    "screen": Command("Detect a disease by clustering routine labs.", "screen.ScreenSettings"),
    "onset": Command("Predict a diagnosis years ahead, from notes and codes.", "onset.OnsetSettings"),
    "apply": Command(
        "Score new patients with a saved model, and validate it on them.",
        "apply.ApplySettings",
        ("result", "data"),
    ),
    "compare": Command(
        "Match the factors and subgroups of two results.", "tools.CompareSettings", ("first", "second")
    ),
    "run": Command("Run a study file.", "tools.RerunSettings", ("study",)),
    "report": Command(
        "Draw a result's report again, with the names in its names.toml.",
        "options.Options",
        ("result",),
        None,
    ),
    "inspect": Command(
        "Say what is in the data, what was rejected and what looks wrong.", "tools.InspectSettings"
    ),
    "init": Command(
        "Draft a dataset.toml for tables in an unknown layout.", "tools.InitSettings", ("folder",), None
    ),
    "convert": Command("Read the data once into a store, or into the plain layout.", "tools.ConvertSettings"),
    "comorbidity": Command(
        "Give each patient's Elixhauser and Charlson scores.", "study.DataSettings", writes="FILE.csv"
    ),
    "terms": Command("Turn notes into the terms table.", "terms.TermsSettings", writes="FILE.csv"),
    "simulate": Command("Write a synthetic population with a known truth.", "simulate.SimulateSettings", ()),
}
