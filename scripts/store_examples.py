"""Add a saved result of each study to the tests, for a new model format: python -m scripts.store_examples

Each archive holds the results, a few simulated patients and their scores. Earlier formats' archives stay.
"""

import shutil
import tempfile
from pathlib import Path

import polars as pl

import phenoloom as ph
from phenoloom.results.folder import write_folder
from phenoloom.results.model import MODEL_FORMAT
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate import population

OPTIONS = {
    "topics": {"topics": 6},
    "journeys": {},
    "signatures": {"index": population.SIGNATURES_INDEX, "outcome": population.SIGNATURES_OUTCOME},
    "screen": {"outcome": population.SCREEN_OUTCOME},
    "onset": {"leads": "0,3"},
}


def main():
    records = ph.read(population.simulate(SimulateSettings(patients=1500, seed=1)).tables)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        population.simulate(SimulateSettings(patients=20, seed=2)).write(folder / "data")
        shutil.rmtree(folder / "data" / population.TRUTH_FOLDER)
        for study, options in OPTIONS.items():
            result = getattr(ph, study)(records, **options)
            (folder / study).mkdir()
            write_folder(result, folder / study)
            shutil.rmtree(folder / study / "patients")
            scores = ph.apply(result, folder / "data").scores
            scores.select(pl.col("patient_id"), pl.selectors.numeric()).write_csv(folder / f"{study}.csv")
        archive = Path(__file__).parents[1] / "tests" / "whole" / f"format_{MODEL_FORMAT}"
        shutil.make_archive(str(archive), "zip", folder)


if __name__ == "__main__":
    main()
