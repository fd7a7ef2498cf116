"""Reading on a cluster: a large table is cut into pieces, which workers parse, clean and spill.

That is kept only where it is sure to match one reader's result. Anything else, and every error, is left to
one reader, who can name the row.
"""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from uuid import uuid4

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import each_shard, on_cluster
from phenoloom.sources import limits
from phenoloom.sources.extract import PARQUET, TEXT, DataFile
from phenoloom.sources.feed import Batches, Feed
from phenoloom.sources.intake import Intake
from phenoloom.sources.roster import Roster
from phenoloom.sources.spelling import Spelling, read_alike

PIECE_BYTES = 64 << 20


def read_in_pieces(intake: Intake, feed: Feed) -> Intake | None:
    """A copy of the intake with the feed's events, or None."""
    batches = feed.batches
    if not on_cluster() or not isinstance(batches, Batches) or len(pieces := _pieces(batches.files)) < 2:
        return None
    blank = Intake(intake.settings, intake.spill.folder / uuid4().hex, intake.listed)
    blank.roster = intake.roster if intake.listed else Roster()
    read = partial(_read, blank, replace(feed, batches=()), batches.read)
    further, spellings = deepcopy(intake, {id(blank.roster): blank.roster}), []
    with suppress(InputError, OSError):
        for piece, shown in each_shard(read, [(files, _stamps(files)) for files in pieces], feed.name):
            further.absorb(feed, piece)
            spellings += [shown] if piece.rows.total() else []
        if read_alike(spellings) and not further.refusal(feed.table):
            return further
    step(f"The workers cannot share out {feed.name}, so it is read here")
    shutil.rmtree(blank.spill.folder, ignore_errors=True)
    return None


def _stamps(files: list[DataFile]) -> list[tuple[int, int]]:
    return [((status := file.path.stat()).st_size, status.st_mtime_ns) for file in files]


def _read(
    blank: Intake,
    feed: Feed,
    read: Callable[[Sequence[DataFile]], Iterable[pl.DataFrame]],
    task: tuple[list[DataFile], list[tuple[int, int]]],
) -> tuple[Intake, set[str]]:
    files, stamps = task
    if _stamps(files) != stamps:
        raise InputError("A worker has another file under the same path.")
    # A folder of its own, as a task may run twice.
    piece = Intake(blank.settings, blank.spill.folder / uuid4().hex, blank.listed)
    own, spelling = piece.roster, Spelling(blank.settings)
    piece.roster = blank.roster if blank.listed else own
    piece.add_events(replace(feed, batches=read(files)), spelling)
    piece.roster = own
    return piece, spelling.shown


def _pieces(files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Runs of small files, and stretches of large ones. There are none of a database, or of packed small files."""
    if any(type(file) is not DataFile or file.small for file in files):
        return []
    pieces: list[list[DataFile]] = []
    room = 0
    for file in files:
        size = file.path.stat().st_size
        whole = replace(DataFile.at(file.path.absolute(), file.name), sheet=file.sheet)
        if cuts := _cuts(file, size):
            pieces += ([replace(whole, span=span)] for span in pairwise([0, *cuts, size]))
            room = 0
        elif size < room:
            pieces[-1].append(whole)
            room -= size
        else:
            pieces.append([whole])
            room = PIECE_BYTES - size
    return pieces


def _cuts(file: DataFile, size: int) -> list[int]:
    """Text is cut after a line."""
    places = range(PIECE_BYTES, size - PIECE_BYTES // 2, PIECE_BYTES)
    if file.gzipped or file.suffix not in TEXT:
        return list(places) if file.suffix in PARQUET and not file.gzipped else []
    cuts = []
    with file.path.open("rb") as stream:
        for place in places:
            stream.seek(place)
            if not stream.readline(limits.LINE_BYTES).endswith(b"\n"):
                return []
            cuts.append(stream.tell())
    return cuts
