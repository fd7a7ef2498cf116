"""Timing, peak memory and the Markdown table that every benchmark prints."""

import subprocess
import sys
import time

import psutil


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
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, process.memory_info().rss)
        except psutil.NoSuchProcess:
            break
        time.sleep(0.02)
    if process.wait():
        raise RuntimeError(f"{arguments} exited with status {process.returncode}")
    return time.perf_counter() - start, peak / 2**20


def command(*arguments):
    """`measured`, for a phenoloom command."""
    return measured("-m", "phenoloom", *arguments)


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
