"""A first dataset.toml for tables in an unknown layout, guessed from their names and first rows."""

import json
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.runtime.staging import staged_file
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.cells import as_value
from phenoloom.sources.dates import parse_times
from phenoloom.sources.extract import WORKBOOKS, DataFile, Extract, squashed
from phenoloom.sources.feed import BOOKKEEPING
from phenoloom.sources.mapping_file import NAME
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.tables import read_table
from phenoloom.vocab.codes import ICD9_SHAPE, ICD10_SHAPE, bare

_SAMPLE_ROWS = 5_000
_HEADING = """\
# A draft by `phenoloom init`. Every line marked "guess" came from a name or from the first rows:
# check it, then run `phenoloom inspect` on this folder.
"""
# For each field, patterns of its usual names (without case or punctuation), the likeliest first.
_NAMES = {
    "patient_id": (
        r"(patient|pat|pt|person|subject|member|participant)(id|no|nr|nbr|num|number|key)?|mrn|pid|seqn|eid",
        r".*(patient|person|subject|mrn).*",
        r"(record|study|case)?id",
    ),
    "visit_id": (r"(visit|encounter|enc|admission|hadm|stay|episode)(id|no|nr|nbr|num|number|key)|csn",),
    "birth_date": (r".*(birth|born).*|dob",),
    "death_date": (r".*(death|died|deceased).*|dod",),
    "age": (r"age", r"age(at|in)?(years|yrs|baseline|index|entry|start)|(.*patient|ridage)\w*age|ridageyr"),
    "sex": (r"sex|gender|(is)?(fe)?male", r".*(sex|gender|gendr).*"),
    "race": (r"race", r".*(race|ethnic).*"),
    "died": (r"status|died|dead|death|deceased", r".*(death|died|dead|expire|mortality|vitalstatus).*"),
    "start_date": (r".*(start|enrol|entry|regist|first).*",),
    "end_date": (r".*(end|exit|last|futime|followup|censor).*",),
    "start": (r".*(start|admi[ts]|arriv|intime|begin).*", r".*"),
    "end": (r".*(end|stop|disch|outtime).*",),
    "date": (r".*(date|time|when|onset|day).*", r".*"),
    "kind": (r"kind|(visit|encounter|patient)?(type|class)|setting",),
    "code": (
        r"(icd|dx|diag|proc|cpt|snomed)[a-z]*\d*(cm)?(code|cd)?\d*",
        r".*code\d*",
        r"event|condition|disease|problem",
    ),
    "system": (r".*(system|version|vocabulary|codetype).*",),
    "test": (
        r"(lab)?(test|analyte|component|parameter|measure(ment)?|item|assay)(name)?|lab(name)?",
        r".*(test|loinc|analyte).*",
    ),
    "value": (r"(lab|test)?(value|result|val)(num)?", r".*(value|result).*"),
    "unit": (r".*(units?|uom)",),
    "low": (r".*(low|lower|min)",),
    "high": (r".*(high|upper|max)",),
    "drug": (r"(drug|medication|med|medicine|rx)(name)?|rxddrug", r".*(drug|ingredient|generic).*"),
    "text": (r"(note|report)?(text|body|content|narrative)|notes?",),
}
_TIMES = ("birth_date", "death_date", "start_date", "end_date", "start", "end", "date")
_UNITS = {"minute|mins?$": "minutes", "hour|hrs?$": "hours", "year|yrs?$": "years", "day|time": "days"}
# For each table: the fields that show a file to be one, and those that it may have besides.
_SHAPES = {
    "labs": (("test", "value"), ("date", "unit", "low", "high")),
    "medications": (("drug",), ("end", "date")),
    "notes": (("text",), ("date",)),
    "diagnoses": (("code",), ("visit_id", "system", "date")),
    "visits": (("visit_id",), ("end", "start", "kind", "died")),
    "patients": ((), ("birth_date", "death_date", "age", "sex", "race", "start_date", "end_date", "died")),
}


@dataclass
class _Sample:
    pattern: str
    sheet: str | None
    columns: dict[str, pl.Series]
    used: set[str] = field(default_factory=set)


def draft_mapping(folder: Path | str, overwrite: bool = False, settings: ReadSettings | None = None) -> Path:
    """Write a dataset.toml into a folder, and return its path."""
    folder, settings = Path(folder), settings or ReadSettings()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the tables or their zip.")
    with (
        staged_file(folder / NAME, overwrite) as stage,
        tempfile.TemporaryDirectory(prefix="phenoloom-") as scratch,
    ):
        groups = _grouped(Extract(folder, Path(scratch)).tables)
        if not groups:
            raise InputError(f"{folder} holds no tables: no CSV, Parquet, Excel, SAS, Stata or SPSS file.")
        samples, parts = [], []
        for pattern, file in groups:
            try:
                samples.append(_sample(pattern, file, settings))
            except InputError as error:
                parts.append(_comment(f"Not read: {error}"))
        if any((cells == "?").any() for sample in samples for cells in sample.columns.values()):
            parts.insert(0, 'missing = ["?"]  # guess: such cells were seen')
        parts += [_sections(sample) for sample in samples]
        stage.write_text("\n\n".join([_HEADING.strip(), *parts]) + "\n", encoding="utf-8")
    return folder / NAME


def _grouped(files: list[DataFile]) -> list[tuple[str, DataFile]]:
    """Each table's name or pattern, and its first file. Parts are told by a separator before their number."""
    files = [file for file in files if file.sheet or file.suffix not in WORKBOOKS]
    patterns = [re.sub(r"(?<![^/_.-])\d+(?=[^/]*$)", "*", file.name) for file in files]
    counts = Counter(dict(zip((file.name for file in files), patterns, strict=True)).values())
    groups: dict[tuple[str, str | None], DataFile] = {}
    for file, pattern in zip(files, patterns, strict=True):
        groups.setdefault((pattern if counts[pattern] > 1 else file.name, file.sheet), file)
    return [(pattern, file) for (pattern, _), file in groups.items()]


def _sample(pattern: str, file: DataFile, settings: ReadSettings) -> _Sample:
    rows = next(read_table([file], (), settings, others=True)).head(_SAMPLE_ROWS)
    cells = (cells for cells in rows if cells.name not in BOOKKEEPING and not cells.dtype.is_nested())
    return _Sample(pattern, file.sheet, {column.name: as_value(column).drop_nulls() for column in cells})


def _quoted(text: str | list[str]) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return "# " + re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _sections(sample: _Sample) -> str:
    """One file may feed several tables, as when each row is a stay with its patient's age and its codes."""
    sections: list[str] = []
    patient = _guess(sample, "patient_id", set())
    taken = set(sample.used)
    for table, (needed, optional) in _SHAPES.items() if patient else ():
        claimed = set(taken)
        lines = {name: line for name in (*needed, *optional) if (line := _guess(sample, name, claimed))}
        if not _is_table(table, lines, needed, sample, bool(sections)):
            continue
        sample.used |= claimed
        taken |= {
            column
            for column in claimed
            if any(_quoted(column) in lines[name] for name in needed if name != "visit_id")
        }
        if table == "diagnoses" and re.search(
            "proc|cpt|surg|operat", sample.pattern.lower() + lines["code"].lower()
        ):
            table = "procedures"
        source = [
            f"file = {_quoted(sample.pattern)}",
            *([f"sheet = {_quoted(sample.sheet)}"] if sample.sheet else []),
        ]
        sections.append(
            "\n".join([f"[[{table}]]  # guess: from its columns", *source, str(patient), *lines.values()])
        )
    unused = ", ".join(name for name in sample.columns if name not in sample.used or not sections)
    if not sections:
        return _comment(f"Not mapped: {sample.pattern}, with the columns {unused}")
    return "\n\n".join(sections) + ("\n" + _comment(f"Columns not used: {unused}") if unused else "")


def _is_table(
    table: str, lines: dict[str, str], needed: tuple[str, ...], sample: _Sample, has_events: bool
) -> bool:
    if table == "patients":
        return bool({"birth_date", "sex"} & set(lines)) or (
            not has_events and bool({"age", "death_date"} & set(lines))
        )
    if table == "visits":
        named = re.search("visit|encounter|admission|stay|episode", sample.pattern.lower())
        ids = [cells for name, cells in sample.columns.items() if _quoted(name) in lines.get("visit_id", "")]
        return bool(named and "start" in lines) or bool(
            ids and ids[0].is_unique().all() and (not has_events or "start" not in lines)
        )
    return all(name in lines for name in needed)


def _guess(sample: _Sample, name: str, claimed: set[str]) -> str | None:
    """A field's line, from the likeliest column whose cells fit it."""
    for pattern in _NAMES[name]:
        columns = [c for c in sample.columns if c not in claimed and re.fullmatch(pattern, squashed(c))]
        if name == "code":
            columns = [
                c
                for c in columns
                if not re.search("date|time|desc|name|type|version|zip|post|payer", c.lower())
            ]
        readings = {c: reading for c in columns if (reading := _reading(name, sample.columns[c]))}
        if readings:
            chosen = list(readings) if name == "code" else list(readings)[:1]
            claimed.update(chosen)
            if name == "patient_id":
                sample.used.update(chosen)
            spec, why = readings[chosen[0]]
            return f"{name} = {_quoted(chosen) if len(chosen) > 1 else spec}  # guess: {why}"
    return None


def _reading(name: str, cells: pl.Series) -> tuple[str, str] | None:
    """How a column would be written as a field, and why; or None where its cells do not fit."""
    column, values = _quoted(cells.name), set(cells.str.to_lowercase())
    numeric = len(cells) > 0 and cells.cast(pl.Float64, strict=False).count() > 0.9 * len(cells)
    if name in _TIMES:
        return _time_reading(cells, numeric)
    if name == "sex" and numeric:
        meanings = {"male": '1 = "M", 0 = "F"', "female": '1 = "F", 0 = "M"'}.get(
            squashed(cells.name).removeprefix("is")
        )
        if meanings and values <= {"0", "1"}:
            return f"{{ column = {column}, values = {{ {meanings} }} }}", "from its name and values"
        return (
            column,
            f'coded as numbers; write {{ column = {column}, values = {{ 1 = "?", 2 = "?" }} }} with F and M',
        )
    if name == "died" and len(values) > 3:
        return None
    if name == "code":
        shaped = (
            cells.to_frame("code")
            .select(bare(pl.col("code")).str.contains(f"{ICD9_SHAPE}|{ICD10_SHAPE}").mean())
            .item()
        )
        return column, "its cells look like ICD codes" if (shaped or 0) > 0.8 else "from its name"
    return column, "from its name"


def _time_reading(cells: pl.Series, numeric: bool) -> tuple[str, str] | None:
    column = _quoted(cells.name)
    either = (parse_times(cells, Spelling(ReadSettings(date_order=order)), "") for order in ("dmy", "mdy"))
    dates = max(times.count() for times in either)
    named = re.search("date|birth|dob|dod|dt$", cells.name.lower())
    if len(cells) and dates > 0.9 * len(cells) and (named or not numeric):
        return column, "its cells are dates"
    unit = next((unit for words, unit in _UNITS.items() if re.search(words, cells.name.lower())), None)
    if numeric and unit and not re.search("num|count|los|length|in_?hospital", cells.name.lower()):
        return (
            f'{{ column = {column}, unit = "{unit}" }}',
            f"numbers, taken as {unit} from each patient's day 0",
        )
    return None
