"""Time and peak memory of each study, and of applying it, as the population grows tenfold.

`python -m benchmarks.growth 3000 8` sets the smaller number of patients, and the seed.
"""

import sys
import tempfile
from contextlib import chdir

from benchmarks.entry_points import COMMAND_LINES
from benchmarks.harness import command, print_growth
from phenoloom.settings.commands import STUDIES
from phenoloom.simulate import population

LINES = {"convert": COMMAND_LINES["convert"]} | {
    title: COMMAND_LINES[title].replace(" data ", " store ")
    for study in STUDIES
    for title in (study, f"apply, {study}")
}


def figures(patients, seed):
    def run(line):
        arguments = line.format(patients=patients, seed=seed, **vars(population)).split()
        return dict(zip(("s", "MB"), command(*arguments, "--quiet"), strict=True))

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run(COMMAND_LINES["simulate"])
        return {title: run(line) for title, line in LINES.items()}


def main(patients=10_000, seed=41):
    patients = int(patients)
    title = f"From a store to the report, on {patients:,} and {10 * patients:,} patients"
    print_growth(title, figures(patients, seed), figures(10 * patients, seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
