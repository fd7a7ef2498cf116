"""Zip and tar archives. Their members are unpacked into a scratch folder, never beside the input."""

import errno
import io
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from phenoloom.runtime.errors import InputError
from phenoloom.sources import limits

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
SMALL_BYTES = 1 << 17


class Member(NamedTuple):
    name: str
    locate: Callable[[], Path]  # gives it a place on disk
    # Its bytes, if it is small. Thousands of files take longer to make and remove than to read.
    small: Callable[[], bytes] | None = None


@contextmanager
def unpacking(name: str) -> Iterator[None]:
    """Report a compressed file that ends early or is damaged."""
    try:
        yield
    except PermissionError:
        raise InputError(
            f"{name} cannot be opened. Close it in other programs, or ask for the right to read it."
        ) from None
    except (EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError, OSError, RuntimeError) as error:
        # Any other number is the disk's fault. This one is a seek to where a damaged zip points.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise InputError(
            f"{name} cannot be unpacked: it is truncated, damaged or encrypted ({error}). "
            "Copy or export it again."
        ) from None


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(limits.FREE_BYTES, limits.EXPANSION * packed):
        raise InputError(
            f"{name} unpacks to more than {limits.EXPANSION} times its size, which is past the limit. "
            "If it is sound, unpack it yourself and name the result."
        )


def is_clutter(name: str) -> bool:
    """Hidden files, and those that macOS and an open workbook leave."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


class Unpacker:
    def __init__(self, scratch: Path) -> None:
        self._targets = (scratch / f"member-{number}" for number in count())

    def folder(self) -> Path:
        """A scratch folder of its own."""
        folder = next(self._targets)
        folder.mkdir()
        return folder

    def members(self, path: Path, name: str) -> list[Member]:
        with unpacking(name):
            return list((self._zipped if name.lower().endswith(".zip") else self._tarred)(path, name))

    def _zipped(self, path: Path, name: str) -> Iterator[Member]:
        # It stays open for as long as its members are needed, as opening reads the whole list.
        archive = zipfile.ZipFile(path)
        members = [member for member in archive.infolist() if not member.is_dir()]
        _check_size(name, path, len(members), sum(member.file_size for member in members))

        def unzip(member: zipfile.ZipInfo) -> Path:
            with unpacking(name), archive.open(member) as stream:
                return self._keep(stream, member.filename)

        def read(member: zipfile.ZipInfo) -> bytes:
            with unpacking(name), archive.open(member) as stream:
                return stream.read(SMALL_BYTES + 1)

        for member in members:
            if inner := _member_name(member.filename):
                small = partial(read, member) if member.file_size <= SMALL_BYTES else None
                yield Member(inner, partial(unzip, member), small)

    def _tarred(self, path: Path, name: str) -> Iterator[Member]:
        """A tar has no list of its members, so all are unpacked in one pass."""
        size, pack = 0, next(self._targets)

        def read(start: int, length: int) -> bytes:
            with pack.open("rb") as packed:
                packed.seek(start)
                return packed.read(length)

        def locate(small: Callable[[], bytes], inner: str) -> Path:
            return self._keep(io.BytesIO(small()), inner)

        with tarfile.open(path) as archive, pack.open("wb") as packed:
            for number, member in enumerate(archive, 1):
                size += member.size
                _check_size(name, path, number, size)
                inner = _member_name(member.name)
                if not (inner and member.isfile() and (stream := archive.extractfile(member))):
                    continue
                if member.size > SMALL_BYTES:
                    yield Member(inner, partial(Path, self._keep(stream, inner)))
                else:
                    small = partial(read, packed.tell(), packed.write(stream.read()))
                    yield Member(inner, partial(locate, small, inner), small)
            # A gzip's checksum lies past the tar's last member.
            while padding := archive.fileobj.read(SMALL_BYTES):
                _check_size(name, path, 0, size := size + len(padding))

    def _keep(self, stream: IO[bytes], name: str) -> Path:
        # Of a member's own name only the suffix is used, so that none can lead out of the scratch folder.
        suffix = re.sub(r"[^a-z0-9]", "", name.rpartition(".")[2].lower())[:10] or "bin"
        target = next(self._targets).with_suffix(f".{suffix}")
        with target.open("wb") as kept:
            shutil.copyfileobj(stream, kept)
        return target


def _member_name(name: str) -> str | None:
    parts = PurePosixPath(name.replace("\\", "/")).parts
    return None if any(map(is_clutter, parts)) else "/".join(part for part in parts if part != "/")


def _check_size(name: str, path: Path, members: int, size: int) -> None:
    check_expansion(name, path.stat().st_size, size)
    if members > limits.ARCHIVE_MEMBERS:
        raise InputError(f"{name} holds more than the limit of {limits.ARCHIVE_MEMBERS:,} files. Unpack it.")
