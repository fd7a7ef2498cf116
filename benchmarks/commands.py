"""Start-up, and the demo on its first and second runs: python -m benchmarks.commands"""

import os
import tempfile
from unittest.mock import patch

from benchmarks.harness import command, print_table


def main():
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        demo = ("demo", "-o", f"{folder}/demo", "--quiet", "--overwrite")
        runs = {"demo, compiling every kernel": demo, "demo": demo, "--help": ("--help",)}
        figures = {title: command(*arguments) for title, arguments in runs.items()}
    rows = [{"Command": title, "Seconds": s, "Peak MB": peak} for title, (s, peak) in figures.items()]
    print_table("Start-up, and the demo's 3,000 patients", rows)


if __name__ == "__main__":
    main()
