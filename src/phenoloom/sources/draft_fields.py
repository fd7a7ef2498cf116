"""Which of a table's columns may be a field of the plain layout, by its name and by its first cells."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.dates import parse_times
from phenoloom.sources.extract import squashed
from phenoloom.sources.feed import TIME_COLUMNS
from phenoloom.sources.spelling import Spelling
from phenoloom.vocab.codes import ICD9_SHAPE, ICD10_SHAPE, bare
from phenoloom.vocab.tables import icd_codes

_ID = "(id|no|nr|nbr|num|number|key)"
_ANY = ".*"  # for a field that its cells alone can show
# For each field, patterns of its usual names (without case or punctuation), the likeliest first.
_NAMES = {
    "patient_id": (
        rf"(patient|pat|pt|person|subject|member|participant){_ID}?|mrn|pid|seqn|eid",
        rf".*(patient|person|subject).*{_ID}|.*mrn",
        "(record|study|case)?id",
    ),
    "visit_id": (rf"(visit|encounter|enc|admission|hadm|stay|episode){_ID}|csn",),
    "birth_date": (".*(birth|born).*|dob",),
    "death_date": (".*(death|died|deceased).*|dod",),
    "age": ("age", "age(at|in)?(years|yrs|baseline|index|entry|start)|patientage|ridageyr"),
    "sex": ("sex|gender|(is)?(fe)?male", ".*(sex|gender|gendr).*", _ANY),
    "race": ("race", ".*(race|ethnic).*"),
    "died": ("status|died|dead|death|deceased", ".*(death|died|dead|expire|mortality|vitalstatus).*"),
    "start_date": (".*(start|enrol|entry|regist|first).*",),
    "end_date": (".*(end|exit|last|futime|followup|censor).*",),
    "start": (".*(start|admi[ts]|arriv|intime|begin).*", _ANY),
    "end": (".*(end|stop|disch|outtime).*",),
    "date": (".*(date|time|when|onset|day).*", _ANY),
    "kind": ("kind|(visit|encounter|patient)?(type|class)|setting",),
    "code": (
        r"(icd|dx|diag|proc|cpt|snomed)[a-z]*\d*(cm)?(code|cd)?\d*",
        r".*code\d*",
        "event|condition|disease|problem",
        _ANY,
    ),
    "system": (".*(system|version|vocabulary|codetype).*",),
    "test": (
        "(lab)?(test|analyte|component|parameter|measure(ment)?|item|assay)(name)?|lab(name)?",
        ".*(test|loinc|analyte).*",
    ),
    "value": ("(lab|test)?(value|result|val)(num)?", ".*(value|result).*"),
    "unit": (".*(units?|uom)",),
    "low": (".*(low|lower|min)",),
    "high": (".*(high|upper|max)",),
    "drug": ("(drug|medication|med|medicine|rx)(name)?", ".*drug(name)?", ".*(ingredient|generic).*"),
    "text": ("(note|report)?(text|body|content|narrative)|notes?",),
}
# Names that rule a column out.
_NOT = {
    "code": "date|time|desc|name|type|version|zip|post|payer",
    "date": "birth|born|dob|death|dod$",
    "start": "birth|born|dob|death|dod$",
}
_UNITS = {"minute|_mins?$": "minutes", "hour|_hrs?$": "hours", "year|_yrs?$": "years", "day|time": "days"}
_SEX_CODES = {"male": '1 = "M", 0 = "F"', "female": '1 = "F", 0 = "M"'}
_MOST = 0.9


@dataclass(frozen=True)
class Guess:
    columns: tuple[str, ...]
    why: str
    spec: str | None = None  # where it is more than the columns' names

    def line(self, field: str) -> str:
        names = quoted(self.columns[0] if len(self.columns) == 1 else list(self.columns))
        return f"{field} = {self.spec or names}  # guess: {self.why}"


def quoted(text: object) -> str:
    """Text, a number or a list of them, in TOML."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def guess(field: str, columns: Iterable[pl.Series], calendar: bool) -> Guess | None:
    """The likeliest column whose cells fit. Beside `calendar` dates, no number is taken for a time."""
    columns = [cells for cells in columns if not re.search(_NOT.get(field, "^$"), cells.name.lower())]
    for pattern in _NAMES[field]:
        named = (cells.drop_nulls() for cells in columns if re.fullmatch(pattern, squashed(cells.name)))
        fits = [found for cells in named if (found := _fit(field, cells, pattern != _ANY, calendar))]
        if fits and field == "code":
            return Guess(tuple(found.columns[0] for found in fits), fits[0].why)
        if fits:
            return fits[0]
    return None


def _share(marks: pl.Series) -> float:
    return int(marks.sum()) / max(1, len(marks))


def is_numeric(cells: pl.Series) -> bool:
    return _share(cells.drop_nulls().str.contains(r"^[<>]?=? ?-?\d*[.,]?\d+$")) > _MOST


def is_dates(cells: pl.Series) -> bool:
    cells = cells.drop_nulls().head(200)
    if not cells.str.contains(r"\d").any():
        return False
    if is_numeric(cells) and not re.search("date|birth|dob|dod|dt$", cells.name.lower()):
        return False
    readings = (ReadSettings(date_order=order, latest_year=2099) for order in ("dmy", "mdy"))
    return any(_share(parse_times(cells, Spelling(way), "").is_not_null()) > _MOST for way in readings)


def _fit(field: str, cells: pl.Series, named: bool, calendar: bool) -> Guess | None:
    column = (cells.name,)
    if field in TIME_COLUMNS:
        return _time(cells, calendar)
    if field == "sex":
        return _sex(cells, named)
    if field == "code" and _looks_like_icd(cells, named):
        return Guess(column, "its cells look like ICD codes")
    if not named or (field == "died" and cells.n_unique() > 3):
        return None
    return Guess(column, "from its name")


def _looks_like_icd(cells: pl.Series, named: bool) -> bool:
    """Any number of three to five digits has the shape of ICD-9, so without a name only ICD-10 counts."""
    codes = pl.select(bare(pl.lit(cells))).to_series()
    if named:
        return _share(codes.str.contains(f"{ICD9_SHAPE}|{ICD10_SHAPE}")) > 0.8
    if _share(codes.str.contains(ICD10_SHAPE)) <= 0.8 or codes.str.head(1).n_unique() == 1:
        return False
    return _share(codes.is_in(icd_codes("diagnoses", "full")["code"].implode())) > 0.8


def _sex(cells: pl.Series, named: bool) -> Guess | None:
    column, values = quoted(cells.name), set(cells.str.to_lowercase().unique())
    if values in ({"f", "m"}, {"female", "male"}):
        return Guess((cells.name,), "its cells are sexes")
    if not named:
        return None
    if not is_numeric(cells):
        return Guess((cells.name,), "from its name")
    if (codes := _SEX_CODES.get(squashed(cells.name).removeprefix("is"))) and values <= {"0", "1"}:
        return Guess(
            (cells.name,), "from its name and values", f"{{ column = {column}, values = {{ {codes} }} }}"
        )
    advice = f'{{ column = {column}, values = {{ 1 = "M", 2 = "F" }} }}'
    return Guess((cells.name,), f"coded as numbers; say what they mean, as in {advice}")


def _time(cells: pl.Series, calendar: bool) -> Guess | None:
    name = cells.name.lower()
    if is_dates(cells):
        return Guess((cells.name,), "its cells are dates")
    unit = next((unit for words, unit in _UNITS.items() if re.search(words, name)), None)
    if calendar or unit is None or re.search("num|count|los|length|in_?hospital", name):
        return None
    if _share(cells.str.contains(r"^\d+:[0-5]\d$")) > _MOST:
        unit, taken = "minutes", "hours and minutes"
    elif is_numeric(cells):
        taken = unit
    else:
        return None
    spec = f'{{ column = {quoted(cells.name)}, unit = "{unit}" }}'
    return Guess((cells.name,), f"taken as {taken} from each patient's day 0", spec)
