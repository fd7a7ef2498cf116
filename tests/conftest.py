import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from phenoloom.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

SAMPLES = Path(os.environ.get("PHENOLOOM_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public sample data, which is no part of the repository."""
    if not SAMPLES.is_dir():
        pytest.skip("needs the public sample data; see docs/contributing.md")
    return SAMPLES


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process: `cli("topics", folder, "-o", out).status`."""
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Run(status, *capsys.readouterr())

    return run
