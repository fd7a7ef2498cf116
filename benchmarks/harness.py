"""Timing, peak memory and the Markdown table that every benchmark prints.

Memory is Linux's high-water mark of resident memory, so it covers every library's allocator. Importing this
module needs only the standard library, as a peer may run in an environment of its own.
"""

import ctypes
import gc
import os
import pickle
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event

# A process inherits the high-water mark of the one that starts it, so a bare Python does the starting.
LAUNCHER = """
import os, sys, time
start, silent = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=silent), 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, used.ru_maxrss / 1024)
"""
PICKLED_CALL = """
import os, pickle, sys
answer = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
with answer:
    pickle.dump(pickle.load(sys.stdin.buffer)(), answer)
"""
# These have no build for the project's Python, and run under the one that PEER_PYTHON names.
PEERS = {"gensim": ["gensim==4.4.0"], "medspacy": ["medspacy", "numpy<2"]}


def peer(name):
    """The Python of a peer's own environment, which is made on first use and then kept."""
    folder = Path(__file__).parents[1] / f".venv-{name}"
    if not (folder / "installed").exists():
        subprocess.run([os.environ.get("PEER_PYTHON", "python3.12"), "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "-q", *PEERS[name]], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def apart(call, python=sys.executable):
    """The result of a call in a fresh process."""
    import cloudpickle

    return pickle.loads(subprocess.check_output([python, "-c", PICKLED_CALL], input=cloudpickle.dumps(call)))


def timed(function, repeats=1):
    """The function's result, and its best wall time in seconds. Warm it up first where it compiles."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return result, best


def measured(*arguments):
    """Wall seconds and peak resident megabytes of a fresh Python process with these arguments."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    status, seconds, peak = map(float, subprocess.check_output(launch).split())
    if status:
        raise RuntimeError(f"{arguments} exited with status {status:.0f}")
    return seconds, peak


def command(*arguments):
    """`measured`, for a phenoloom command."""
    return measured("-m", "phenoloom", *arguments)


def _megabytes(file, field):
    return sum(map(int, re.findall(rf"^{field}:\s+(\d+) kB", Path("/proc", file).read_text(), re.M))) / 1024


def high_water():
    """This process's peak resident megabytes so far."""
    return _megabytes("self/status", "VmHWM")


def _peak_with_children(done):
    """The kernel keeps no mark for a sum of processes, so poll. A child counts for the pages that it alone has."""
    peak, known = 0.0, set()
    while not done.wait(0.02):
        with suppress(FileNotFoundError, ProcessLookupError):
            lists = Path("/proc/self/task").glob("*/children")
            children = {child for path in lists for child in path.read_text().split()}
            # Between vfork and exec a child shows its parent's memory, so it counts from its second sighting.
            settled, known = children & known, children
            theirs = sum(_megabytes(f"{child}/smaps_rollup", "Private_(?:Clean|Dirty)") for child in settled)
            peak = max(peak, _megabytes("self/status", "VmRSS") + theirs)
    return peak


def _first_tenth(rows):
    return rows[: (rows.shape[0] if hasattr(rows, "shape") else len(rows)) // 10]


def memory_here(function, *inputs):
    """`memory`, in a process that is already fresh."""
    function(*(_first_tenth(rows) for rows in inputs))
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # lowers the mark to what is resident now
    before, done = high_water(), Event()
    with ThreadPoolExecutor(1) as pool:
        together = pool.submit(_peak_with_children, done)
        try:
            function(*inputs)
        finally:
            done.set()
    peak = max(high_water(), together.result())
    return {"MB added": round(peak - before, 1), "MB in all": round(peak, 1)}


def memory(function, *inputs, python=sys.executable):
    """The peak resident memory that a call adds, and that of its whole process, with child processes in both.

    The call is made in a fresh process, off the clock. A call on a tenth of each input's rows comes first, so
    that libraries and compiled kernels count in the whole, as the inputs do, and not in what is added.
    """
    return apart(partial(memory_here, function, *inputs), python)


def timed_warm(function, rows):
    """`timed`, after a call on a tenth of the rows has loaded the libraries."""
    function(_first_tenth(rows))
    return timed(partial(function, rows))


def stepped(start, rows, seconds=0.0):
    """`start(rows)` gives a fit's step and its state. Returns the time and state after each of two steps or more."""
    (step, state), spent, trace = start(rows), 0.0, []
    while spent < seconds or len(trace) < 2:
        spent += timed(step)[1]
        trace.append((spent, state().copy()))
    return trace


def named(name, figures):
    """Headings for one library's figures, in a row that it shares with another."""
    return {f"{name}, {heading}": value for heading, value in figures.items()}


def require_rows(public, covered):
    if missing := set(public) - set(covered):
        sys.exit(f"These are public, and have no row in this benchmark: {', '.join(sorted(missing))}.")


def print_growth(title, small, large):
    """Each maps an entry point to its figures, which include its seconds as `s`."""
    rows = [
        {"Entry point": name}
        | named("Small", small[name])
        | named("Large", large[name])
        | {"Times as long": large[name]["s"] / small[name]["s"]}
        for name in small
    ]
    print_table(title, rows)


def print_table(title, rows):
    """`rows` are dictionaries, whose keys become the headings."""

    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}"
        return "" if value is None else str(value)

    headings = list(dict.fromkeys(key for row in rows for key in row))
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(cell(row.get(heading)) for heading in headings)} |", flush=True)
