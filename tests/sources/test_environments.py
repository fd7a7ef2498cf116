"""Where reading runs changes nothing: the time zone, the locale, or a Dask scheduler."""

import os
import subprocess
import sys

import pytest
from polars.testing import assert_frame_equal

from phenoloom.records import writer
from phenoloom.runtime.shards import workers
from tests.extracts import CLINIC, read_with, written

FINGERPRINT = "import sys, phenoloom; print(phenoloom.read(sys.argv[1]).provenance.fingerprint)"


def test_the_time_zone_and_locale_change_nothing(tmp_path):
    # Clocks in New York went from 02:00 to 03:00 that night.
    gap = "101,2015-03-08 02:30:00,x,\n101,8 March 2015,y,\n101,2015-03-08T23:30:00+09:00,z,\n"
    written(tmp_path, **CLINIC | {"medications": CLINIC["medications"] + gap})
    elsewhere = {"TZ": "EST5EDT,M3.2.0,M11.1.0", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    there = subprocess.check_output([sys.executable, "-c", FINGERPRINT, tmp_path], env=os.environ | elsewhere)
    assert there.decode().strip() == read_with(tmp_path).provenance.fingerprint


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scheduler_reads_the_same_records(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(writer, "SHARD_EVENTS", 50)
    here = read_with(written(tmp_path, **CLINIC))
    cluster = distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, workers(scheduler=cluster.scheduler_address):
        there = read_with(tmp_path)
        labs, processes = there.table("labs"), there.map(lambda shard: os.getpid())
    assert len(processes) > 1
    assert os.getpid() not in processes
    assert there.provenance == here.provenance
    assert_frame_equal(labs, here.table("labs"))
