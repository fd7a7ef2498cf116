"""Run the named benchmarks, or all but the two longest: python -m benchmarks [NAME ...]"""

import ast
import subprocess
import sys
from pathlib import Path

# These take ten minutes or more and gigabytes of disk, and run only when named.
LONG = {"growth", "ica_paper"}


def available():
    def has_main(path):
        return any(getattr(node, "name", "") == "main" for node in ast.parse(path.read_bytes()).body)

    return sorted(path.stem for path in Path(__file__).parent.glob("*.py") if has_main(path))


names = sys.argv[1:] or [name for name in available() if name not in LONG]
if unknown := set(names) - set(available()):
    sys.exit(f"There is no benchmark {', '.join(unknown)}. There are: {', '.join(available())}.")
# A process each, so that one's memory and threads do not weigh on the next.
failed = [name for name in names if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
