"""Work in other processes: on a Dask cluster, and stopped by a signal."""

import os
import signal
import subprocess
import sys

import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from polars.testing import assert_frame_equal

import phenoloom as ph
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate import population

OPTIONS = {
    "topics": {"topics": 6},
    "journeys": {"mode": "dbow", "size": 16, "repeats": 2},
    "signatures": {"sources": 6},
    "screen": {"outcome": population.SCREEN_OUTCOME},
    "onset": {"leads": "0"},
}


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    settings = SimulateSettings(patients=1500, seed=8, quiet=True)
    return population.simulate(settings).write(tmp_path_factory.mktemp("extract"))


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("study", OPTIONS)
def test_dask_gives_the_local_result(extract, client, study):
    def scores(**where):
        result = getattr(ph, study)(extract, quiet=True, **OPTIONS[study], **where)
        return result.scores, ph.apply(result, extract, quiet=True, **where).scores

    before = client.cluster.scheduler.n_tasks
    for local, remote in zip(scores(), scores(scheduler=client.scheduler.address), strict=True):
        assert_frame_equal(local, remote, abs_tol=1e-5)
    assert client.cluster.scheduler.n_tasks > before


class Killer(SchedulerPlugin):
    """Kills the worker that is handed the third task."""

    def __init__(self, scheduler, processes):
        self.scheduler, self.processes, self.handed = scheduler, processes, 0

    def transition(self, key, start, finish, *args, **kwargs):
        self.handed += finish == "processing"
        if finish == "processing" and self.handed == 3:
            os.kill(self.processes[self.scheduler.tasks[key].processing_on.address], signal.SIGKILL)


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_a_killed_worker_changes_nothing(extract, client):
    processes = client.run(os.getpid)
    client.cluster.scheduler.add_plugin(Killer(client.cluster.scheduler, processes))
    remote = ph.topics(extract, topics=6, quiet=True, scheduler=client.scheduler.address)
    assert set(client.run(os.getpid).values()) != set(processes.values())
    assert_frame_equal(ph.topics(extract, topics=6, quiet=True).scores, remote.scores, abs_tol=1e-5)


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_leaves_nothing_behind(extract, tmp_path, stop):
    with subprocess.Popen(
        [sys.executable, "-m", "phenoloom", "discover", extract, "-o", tmp_path / "out"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        assert any(line.startswith("Study") for line in process.stderr)
        assert list(tmp_path.glob("phenoloom-*"))
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
