"""A command that is stopped by a signal."""

import os
import signal
import subprocess
import sys

import pytest

from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate import population


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    settings = SimulateSettings(patients=1500, seed=8, quiet=True)
    return population.simulate(settings).write(tmp_path_factory.mktemp("extract"))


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
