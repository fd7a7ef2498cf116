"""The demo: `discover` on a simulated population, with an outcome for every study."""

from dataclasses import replace
from pathlib import Path

from phenoloom.results.folder import is_result
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import working
from phenoloom.runtime.staging import staged_folder
from phenoloom.settings.discover import DemoSettings, DiscoverSettings
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.settings.study import DisclosureSettings, RunSettings
from phenoloom.simulate import population
from phenoloom.sources.read import read
from phenoloom.studies.discovery.steps import discover
from phenoloom.studies.result import Result

# The data stays with the results, so that their study files run again.
_DATA = Path("patients", "simulated")
_OUTCOMES = {
    "signatures": {"index": population.SIGNATURES_INDEX, "outcome": population.SIGNATURES_OUTCOME},
    "screen": {"outcome": population.SCREEN_OUTCOME},
    "onset": {"outcome": population.ONSET_OUTCOME},
}


def demo(out: Path, settings: DemoSettings) -> Result:
    shared = settings.shared_with(RunSettings) | settings.shared_with(DisclosureSettings)
    studies = DiscoverSettings.check(
        {**shared, "scheduler": None, "seed": settings.seed, "studies": _OUTCOMES}
    )
    with working(settings), staged_folder(out, settings.overwrite, is_result) as folder:
        step(f"Simulating {settings.patients:,} patients")
        population.simulate(SimulateSettings(patients=settings.patients, seed=settings.seed)).write(
            folder / _DATA
        )
        records = read(folder / _DATA)
        provenance = replace(records.provenance, source=str(out.resolve() / _DATA))
        result = discover(replace(records, provenance=provenance), studies)
        result.write(folder)
    return result
