"""A real PostgreSQL server on loopback, which lasts as long as a `with` block."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cr3t@/#:%ssw0rd"


def _programs():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found or os.name != "posix":
        pytest.skip("needs PostgreSQL's server programs: install Debian's postgresql, or conda-forge's")
    return Path(found[0]).parent


@contextmanager
def server():
    """Yields the port. The user `owner` has PASSWORD."""
    programs = _programs()
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        run("initdb", "-U", "owner", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=Asia/Tokyo -c datestyle=German"
        run("pg_ctl", "start", "-l", "log", "-o", options)
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
