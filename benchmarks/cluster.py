"""The topics paper's population on threads, on Dask, and on Dask with a worker killed half way.

`python -m benchmarks.cluster 20000` sets the number of patients. Processor time and memory are those of the
command's own process: on a cluster, the part that more workers would not shorten.
"""

import os
import resource
import signal
import sys
import tempfile
from pathlib import Path
from threading import Timer

import numpy as np
from distributed import Client, LocalCluster

import phenoloom as ph
from benchmarks.harness import command, print_table
from benchmarks.topics import write


def topics(data, out, *where):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, peak = command("topics", data, "-o", out, "--topics", 20, "--quiet", "--overwrite", *where)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return {"Seconds": seconds, "Processor seconds": used, "Peak MB": peak}, ph.load(out).scores


def main(patients=72_000):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        data, out, where = (
            Path(folder, "data"),
            Path(folder, "out"),
            ("--scheduler", client.scheduler.address),
        )
        diagnoses = write(data, int(patients), 280)
        runs = {"Two threads": topics(data, out), "Two workers": topics(data, out, *where)}
        workers = set(client.run(os.getpid).values())
        Timer(runs["Two workers"][0]["Seconds"] / 2, os.kill, (min(workers), signal.SIGKILL)).start()
        figures, scores = topics(data, out, *where)
        runs["One is killed"] = (
            figures | {"Processor seconds": None},
            scores,
        )  # they would include the dead one's
        assert set(client.run(os.getpid).values()) != workers
    shares = {name: scores.select("^factor_.*$").to_numpy() for name, (_, scores) in runs.items()}
    rows = [
        {
            "Run": name,
            **figures,
            "Largest difference in a share": float(np.abs(shares[name] - shares["Two threads"]).max()),
        }
        for name, (figures, _) in runs.items()
    ]
    print_table(f"{int(patients):,} patients and {diagnoses:,} diagnoses, from CSV to report", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
