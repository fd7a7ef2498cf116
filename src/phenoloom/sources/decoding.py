"""Bytes to text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from charset_normalizer import from_bytes

from phenoloom.runtime.errors import InputError
from phenoloom.sources import limits
from phenoloom.sources.extract import DataFile

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 1 << 16
_HIGH_BYTES = bytes(range(128, 256))


def encoding_of(file: DataFile) -> str:
    """Judged on the first stretch that is not plain ASCII, which may lie far down."""
    sample = next((block for block in file.blocks(_SAMPLE_BYTES) if not block.isascii()), b"")
    if len(sample) == _SAMPLE_BYTES and b"\0" not in sample:
        sample = sample.rstrip(_HIGH_BYTES)  # not half a character
    # Tables are not prose, so it is given next to nothing to judge as such: "−2" would be Windows-1252.
    match = from_bytes(
        sample,
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise not_text(file)
    return match.encoding


def read_text(file: DataFile, encoding: str | None = None, limit: int = limits.FREE_BYTES) -> str:
    """A small file as text, with Unix line ends."""
    if file.path.stat().st_size > limit:
        raise InputError(
            f"{file} is larger than the limit of {limit >> 20} MB. Check that it is the right file."
        )
    with decoding(file):
        text = io.TextIOWrapper(io.BytesIO(b"".join(file.blocks())), encoding or encoding_of(file)).read()
    if "\0" in text:
        raise not_text(file)
    return text.removeprefix("\ufeff")


@contextmanager
def decoding(file: DataFile) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise not_text(file) from None


def not_text(file: DataFile) -> InputError:
    return InputError(
        f"{file} is not text in UTF-8, UTF-16 or Windows-1252. If it is a binary file, give it its proper "
        "suffix or export it again; if it is text, name its encoding with --encoding."
    )
