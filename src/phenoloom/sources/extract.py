"""The files that a user was given: a folder, archive or single file, and the tables that they hold."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

import pyarrow as pa
lazy import fastexcel

from phenoloom.records.folder import MANIFEST
from phenoloom.runtime.errors import InputError
from phenoloom.sources.archives import ARCHIVES, Unpacker, check_expansion, is_clutter, unpacking

TEXT = (".csv", ".tsv", ".tab", ".txt", ".psv")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL = (".sas7bdat", ".xpt", ".dta", ".sav", ".zsav", ".por")
TABLE_SUFFIXES = (*TEXT, *PARQUET, *WORKBOOKS, *STATISTICAL)
_PART = re.compile(r"([._ -]*+(part|chunk|shard|batch|of)?[._ -]*+\d++)+")


def squashed(name: str) -> str:
    """A name without case, spaces or punctuation: "Patient ID" and patient_id are one column."""
    return re.sub(r"[\W_]+", "", name).casefold()


@dataclass(frozen=True)
class DataFile:
    """A file, a member of an archive, or a sheet of a workbook."""

    name: str  # within the extract, with forward slashes; an archive counts as a folder
    locate: Callable[[], Path]
    sheet: str | None = None
    small: Callable[[], bytes] | None = field(default=None, kw_only=True)  # see archives.Member
    span: tuple[int, int] | None = field(default=None, kw_only=True)  # the bytes whose rows alone are wanted

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> DataFile:
        return cls(name or str(path), lambda: path)

    def __str__(self) -> str:
        return self.name if self.sheet is None else f"{self.name}, sheet {self.sheet}"

    @cached_property
    def path(self) -> Path:
        """Where it lies on disk. A zip's member is unpacked when this is first asked."""
        return self.locate()

    @property
    def gzipped(self) -> bool:
        return self.name.lower().endswith(".gz")

    @cached_property
    def suffix(self) -> str:
        """In lower case, and without any .gz."""
        return PurePosixPath(self.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def stem(self) -> str:
        """The name without folders or suffixes, in lower case."""
        return PurePosixPath(self.name.lower().removesuffix(".gz")).stem

    def open(self) -> BinaryIO:
        """Its bytes, gunzipped. Read them under `unpacking`."""
        return cast(BinaryIO, pa.input_stream(str(self.path), compression="gzip" if self.gzipped else None))

    def check_size(self, unpacked: int) -> None:
        """Refuse a gzip that has given more bytes than it may."""
        if self.gzipped:
            check_expansion(self.name, self.path.stat().st_size, unpacked)

    def blocks(self, size: int = 1 << 20) -> Iterator[bytes]:
        """Its bytes, gunzipped, within the limit on expansion."""
        unpacked = 0
        with unpacking(self.name), self.open() as stream:
            while block := stream.read(size):
                self.check_size(unpacked := unpacked + len(block))
                yield block

    def workbook(self) -> fastexcel.ExcelReader:
        if zipfile.is_zipfile(self.path):
            with unpacking(self.name), zipfile.ZipFile(self.path) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            check_expansion(self.name, self.path.stat().st_size, unpacked)
        try:
            return fastexcel.read_excel(b"".join(self.blocks()))
        except fastexcel.FastExcelError:
            raise InputError(
                f"{self.name} is not a workbook, or is damaged or protected by a password. Save it again."
            ) from None


def existing(path: Path | str) -> DataFile:
    """A file that the user named."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Check the name.")
    return DataFile.at(Path(path))


def _walk(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if is_clutter(entry.name):
            continue
        with suppress(FileNotFoundError):
            entry.stat()  # `is_file` would pass over data that may not be read.
        if entry.is_file():
            yield entry
        # A result that was saved beside the data is no part of it, and a link may lead back up.
        elif entry.is_dir() and not (entry / "summary.json").exists() and not _leads_up(entry):
            yield from _walk(entry)


def _leads_up(folder: Path) -> bool:
    return folder.is_symlink() and any(
        above.resolve() == folder.resolve() for above in folder.absolute().parents
    )


class Extract:
    """All files under a path. Archives are unpacked into `scratch`."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self._unpacker = Unpacker(scratch)

    @cached_property
    def _everything(self) -> list[DataFile]:
        base = self.root if self.root.is_dir() else self.root.parent
        files: list[DataFile] = []
        for path in _walk(self.root) if self.root.is_dir() else [self.root]:
            name = path.relative_to(base).as_posix()
            if name.lower().endswith(ARCHIVES):
                members = self._unpacker.members(path, name)
                files += [
                    DataFile(f"{name}/{inner}", locate, small=small) for inner, locate, small in members
                ]
            else:
                files.append(DataFile.at(path, name))
        return files

    @cached_property
    def stores(self) -> dict[str, list[DataFile]]:
        """The files of each store that lies in an archive or further down, by the start of their names."""
        manifest = MANIFEST.as_posix()
        homes = [f.name.removesuffix(manifest) for f in self._everything if f.name.endswith(f"/{manifest}")]
        return {home: [file for file in self._everything if file.name.startswith(home)] for home in homes}

    @cached_property
    def files(self) -> list[DataFile]:
        """A store that was saved beside the data is no part of it."""
        homes = tuple(self.stores)
        return [file for file in self._everything if not file.name.startswith(homes)]

    @cached_property
    def tables(self) -> list[DataFile]:
        """The files in a table format. A workbook also gives each of its sheets."""
        tables = [file for file in self.files if file.suffix in TABLE_SUFFIXES]
        workbooks = [file for file in tables if file.suffix in WORKBOOKS]
        return tables + [
            replace(file, sheet=name) for file in workbooks for name in file.workbook().sheet_names
        ]

    def matching(self, pattern: str) -> list[DataFile]:
        """The files that a name, folder or pattern such as `labs/*.csv` gives, in any case and any archive.

        They are taken from one folder, unless the pattern starts with `**/`.
        """
        path = Path(pattern.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            return self._elsewhere(self.root / path)
        parts = [part.lower() for part in path.parts]
        everywhere = parts[:1] == ["**"]
        parts = parts[everywhere:]
        homes: dict[tuple[str, ...], list[DataFile]] = {}
        for file in self.files if parts else ():
            steps = file.name.lower().split("/")
            for at in range(len(steps) - len(parts) + 1):
                fits = all(s == p or fnmatchcase(s, p) for s, p in zip(steps[at:], parts, strict=False))
                if fits and (at + len(parts) == len(steps) or file.suffix in TABLE_SUFFIXES):
                    homes.setdefault(() if everywhere else tuple(steps[:at]), []).append(file)
                    break
        return _nearest(homes, repr(pattern))

    def _elsewhere(self, pattern: Path) -> list[DataFile]:
        base = next(path for path in (pattern, *pattern.parents) if path.exists())
        other = Extract(base, self._unpacker.folder())
        found = other.files if base == pattern else other.matching(str(pattern.relative_to(base)))
        folder = base if base.is_dir() else base.parent
        return [replace(file, name=f"{folder.as_posix()}/{file.name}") for file in found]

    def table(self, name: str, *, any_parts: bool = False) -> list[DataFile]:
        """A table's files: `name.csv`, numbered parts such as `name_2.csv`, or all in a folder `name`.

        With `any_parts`, and no such file, `name_icd9.csv` is a part too.
        """
        homes: dict[tuple[str, ...], list[DataFile]] = {}
        for file in self.tables:
            if (home := _home(file, name)) is not None:
                homes.setdefault(home, []).append(file)
        for file in self.tables if any_parts and not homes else ():
            if file.sheet is None and re.match(rf"{name}[._ -]", file.stem):
                homes.setdefault(tuple(file.name.split("/")[:-1]), []).append(file)
        # Beside a file of that name, a sheet is more likely its data dictionary.
        homes = {home: [f for f in files if f.sheet is None] or files for home, files in homes.items()}
        files = _nearest(homes, f"the table {name}")
        seen: dict[tuple[str, str], DataFile] = {}
        for file in files:  # labs.csv and labs.csv.gz are one table twice
            first = seen.setdefault((file.name.rpartition("/")[0], (file.sheet or file.stem).lower()), file)
            if first is not file:
                raise _two_of(first, file, f"the table {name}")
        return files


def _nearest(homes: dict[tuple[str, ...], list[DataFile]], what: str) -> list[DataFile]:
    """The files in the folder nearest the top. Two such folders may be two sites, whose ids could clash."""
    top = min(map(len, homes), default=0)
    nearest = [files for home, files in homes.items() if len(home) == top]
    if len(nearest) > 1:
        raise _two_of(nearest[0][0], nearest[1][0], what)
    return nearest[0] if nearest else []


def _two_of(first: DataFile, second: DataFile, what: str) -> InputError:
    return InputError(
        f"Both {first} and {second} could be {what}. Keep one, or give the paths to read in a dataset.toml."
    )


def _home(file: DataFile, table: str) -> tuple[str, ...] | None:
    """The folder that holds the table, if this file is part of it."""
    *folders, _ = file.name.split("/")
    if file.sheet is not None:
        return tuple(folders) if squashed(file.sheet) == squashed(table) else None
    for at, folder in enumerate(folders):
        if folder.lower().partition(".")[0] == table:
            return tuple(folders[:at])
    numbered = file.stem.startswith(table) and _PART.fullmatch(file.stem[len(table) :])
    return tuple(folders) if numbered or squashed(file.stem) == squashed(table) else None
