"""Start-up, the demo, and each command on the demo's patients: python -m benchmarks.commands"""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import command, print_table
from phenoloom.simulate import population


def main():
    rows = []

    def run(title, *arguments):
        seconds, peak = command(*arguments)
        rows.append({"Command": title, "Seconds": seconds, "Peak MB": peak})

    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, NUMBA_CACHE_DIR=name):
        folder = Path(name)
        demo, data = folder / "demo", folder / "demo" / "patients" / "simulated"
        for title in ("demo, compiling every kernel", "demo"):
            run(title, "demo", "-o", demo, "--quiet", "--overwrite")
        run("--help", "--help")
        for title, *arguments in (
            ("topics", data),
            ("journeys", data),
            (
                "signatures",
                data,
                "--index",
                population.SIGNATURES_INDEX,
                "--outcome",
                population.SIGNATURES_OUTCOME,
            ),
            ("screen", data, "--outcome", population.SCREEN_OUTCOME),
            ("onset", data),
            ("apply", demo / "topics", data),
            ("compare", demo, demo),
            ("inspect", data),
            ("convert", data),
            ("comorbidity", data),
            ("terms", data),
        ):
            run(title, title, *arguments, "-o", folder / f"{title}.out", "--quiet")
    print_table("Each command on the demo's 3,000 patients, from CSV files", rows)


if __name__ == "__main__":
    main()
