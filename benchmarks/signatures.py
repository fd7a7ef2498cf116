"""The signatures study: recovery of planted sources, real records, and time from file to report.

`python -m benchmarks.signatures planted icu` runs only those parts.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import phenoloom as ph
from benchmarks.harness import command, print_table, timed
from benchmarks.physionet import physionet_tables
from phenoloom.evaluate.discrimination import Outcomes, auc
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import SIGNATURES_INDEX, SIGNATURES_OUTCOME, simulate
from tests.conftest import SAMPLES
from tests.planted_sources import planted as second_simulator
from tests.planted_sources import recovered

NODULES = {"index": SIGNATURES_INDEX, "outcome": SIGNATURES_OUTCOME}
EXAMPLES = Path(__file__).parents[1] / "examples"


def _summary(result):
    metrics = result.metrics
    names = {"factors": "Sources", "stable_factors": "Stable", "auc": "AUC", "auc_baseline": "AUC, raw"}
    return {heading: metrics.get(name) for name, heading in names.items()}


def _recovery(name, result, truth):
    share, factors = recovered(result.tables["loadings"], truth)
    ranked = result.tables["attribution"].sort("mean_positive", descending=True)["factor"].to_list()
    ranks = sorted(1 + ranked.index(factor) for factor in factors[:2])
    return {"Data": name, "Variables recovered": share, "Ranks of the two drivers": ranks} | _summary(result)


def planted(folder):
    rows = []
    for seed in (11, 12):
        population = simulate(SimulateSettings(seed=seed, structure_seed=seed))
        variables = population.truth["source_variables"].group_by("source").agg("variable").sort("source")
        result = ph.signatures(population.tables, quiet=True, **NODULES)
        rows.append(
            _recovery(f"The demo's, seed {seed}", result, [set(each) for each in variables["variable"]])
        )
    for strength in (1, 0.5, 0):
        tables, labels, truth = second_simulator(3000, 10, 150, strength, seed=13)
        labels.write_csv(folder / "labels.csv")
        result = ph.signatures(tables, labels=folder / "labels.csv", quiet=True)
        rows.append(_recovery(f"A second simulator, strength {strength}", result, truth))
    print_table("Signatures: planted sources, with the default settings", rows)


def icu(folder):
    """The whole study is fitted five times, and each patient is scored by the one that never saw them."""
    tables = physionet_tables(SAMPLES / "physionet2012")
    tables["visits"].select("patient_id", date="end", label="died").write_csv(folder / "labels.csv")
    fold, held, sources = np.random.default_rng(0).permutation(tables["patients"].height) % 5, [], set()
    for number in range(5):
        people = tables["patients"].with_columns(part=pl.Series(np.where(fold == number, "test", "train")))
        result = ph.signatures(
            tables | {"patients": people}, labels=folder / "labels.csv", split="part", quiet=True
        )
        held.append(result.scores.filter(split="test").select("label", "^risk.*$"))
        sources.add(result.metrics["factors"])
    scores = pl.concat(held)
    outcomes = Outcomes.of(scores["label"].to_numpy())
    names = {
        "risk": f"{min(sources)} to {max(sources)} sources",
        "risk_baseline": "Raw variables",
        "risk_floor": "Age and sex",
    }
    rows = [
        {"From": name} | auc(outcomes, scores[column].to_numpy()).columns("AUROC")
        for column, name in names.items()
    ]
    print_table("Signatures: death in PhysioNet 2012 (Silva et al.), five-fold", rows)


def real(_):
    rows = []
    nafld = {"mapping": EXAMPLES / "nafld.toml"}
    for name, options in (
        ("mimic4_demo", {}),
        ("nafld", nafld),
        ("nafld", nafld | {"index": "local:dyslipidemia", "outcome": "local:diabetes", "days": "4-1825"}),
    ):
        result, seconds = timed(
            lambda name=name, options=options: ph.signatures(SAMPLES / name, quiet=True, **options)
        )
        rows.append({"Data": name, "Outcome": options.get("outcome"), "Seconds": seconds} | _summary(result))
    print_table("Signatures: MIMIC-IV demo (Johnson et al.) and NAFLD (Allen et al.)", rows)


def scale(folder):
    rows = []
    for patients in (3_000, 30_000):
        data = simulate(SimulateSettings(patients=patients, seed=21)).write(folder / f"data{patients}")
        out = folder / f"out{patients}"
        for name, arguments in {
            "signatures": ("signatures", data, "-o", out),
            "with an outcome": ("signatures", data, "-o", out, *(f"--{k}={v}" for k, v in NODULES.items())),
            "apply": ("apply", out, data, "-o", folder / "applied"),
        }.items():
            seconds, peak = command(*arguments, "--overwrite", "--quiet")
            rows.append({"Command": name, "Patients": patients, "Seconds": seconds, "Peak MB": peak})
    for small, large in zip(rows[:3], rows[3:], strict=True):
        large["Times as long"] = large["Seconds"] / small["Seconds"]
    print_table("Signatures: from CSV to report", rows)


def main(*chosen):
    for part in (planted, icu, real, scale):
        if part.__name__ in (chosen or [part.__name__]) and (SAMPLES.is_dir() or part in (planted, scale)):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
