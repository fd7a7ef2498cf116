"""Output that appears whole or not at all, and temporary files that do not stay."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from phenoloom.runtime.errors import InputError


class PrivateFolder:
    """Temporary, readable by this user alone, and removed once nothing refers to it, or on exit."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="phenoloom-"))
        self.remove = weakref.finalize(self, _remove, self.path)


def _remove(folder: Path) -> None:
    with suppress(OSError):  # Moved first, so that a task that still runs can add nothing to it.
        folder = folder.rename(f"{folder}.removed")
    shutil.rmtree(folder, ignore_errors=True)


def check_folder(out: Path, overwrite: bool, is_ours: Callable[[Path], bool]) -> None:
    """Refuse a folder that holds anything, unless it is our own earlier output and may be replaced."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a new or empty folder for the output.")
    if not out.exists() or not any(out.iterdir()):
        return
    if not is_ours(out):
        raise InputError(
            f"{out} holds files that are not earlier output of this kind, and --overwrite replaces only "
            "that. Name a new or empty folder, or move those files."
        )
    if not overwrite:
        raise InputError(f"{out} is not empty. Name another folder, or replace it with --overwrite.")


def protect_inputs(out: Path, *inputs: object) -> None:
    """Refuse output that would replace an input. Values that are no existing path are passed over."""
    for each in inputs:
        found = isinstance(each, str | Path) and each and Path(each).exists()
        if found and Path(str(each)).resolve().is_relative_to(out.resolve()):
            raise InputError(f"Writing {out} would replace the input {each}. Name another place with -o.")


def _beside(out: Path, kind: str) -> Path:
    return out.with_name(f".{out.name}.{uuid4().hex[:8]}.{kind}")


@contextmanager
def staged_folder(out: Path, overwrite: bool, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `out` once the block ends without an error."""
    check_folder(out, overwrite, is_ours)
    out = out.resolve()
    stage, earlier = _beside(out, "partial"), _beside(out, "earlier")
    stage.mkdir(parents=True)
    try:
        yield stage
        # The entries move, and `out` stays: it may be a mount, the working folder, or have its own rights.
        out.mkdir(exist_ok=True)
        earlier.mkdir()
        _move_entries(out, earlier)
        try:
            _move_entries(stage, out)
        except BaseException:
            _move_entries(earlier, out)
            raise
        shutil.rmtree(earlier)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if earlier.exists() and not any(earlier.iterdir()):
            earlier.rmdir()


def _move_entries(source: Path, target: Path) -> None:
    """Move all of a folder's entries, or none: on Windows a file that is open elsewhere cannot move."""
    moved: list[str] = []
    try:
        for entry in list(source.iterdir()):
            shutil.move(entry, target / entry.name)
            moved.append(entry.name)
    except BaseException:
        for name in moved:
            shutil.move(target / name, source / name)
        raise


@contextmanager
def staged_file(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write, which becomes `out` once the block ends without an error."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file for the output.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Name another file, or replace it with --overwrite.")
    out.parent.mkdir(parents=True, exist_ok=True)
    stage = _beside(out, "partial")
    try:
        yield stage
        stage.replace(out)
    finally:
        stage.unlink(missing_ok=True)
