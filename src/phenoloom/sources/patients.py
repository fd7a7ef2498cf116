"""The patients' table: ages, sex and life dates, and one row a patient."""

from collections import Counter

import polars as pl

from phenoloom.records.follow_up import as_duration
from phenoloom.records.schema import EXTRA, MASKED_AGE, TIME, TimeKind
from phenoloom.runtime.errors import InputError
from phenoloom.sources.batch import Batch
from phenoloom.sources.cells import without
from phenoloom.sources.roster import keys_of

_SEXES = dict.fromkeys(["f", "female", "w", "woman", "girl"], "F") | dict.fromkeys(
    ["m", "male", "man", "boy"], "M"
)
_OLDEST = 125
_ROWS = pl.Schema(
    {"patient_id": pl.String, "sex": pl.String, "race": pl.String, "age": pl.Float64}
    | dict.fromkeys(["age_masked", "died"], pl.Boolean())
    | dict.fromkeys(["birth", "death", "stated_start", "stated_end"], TIME)
)


def patient_columns(batch: Batch) -> dict[str, pl.Series]:
    age, masked = _ages(batch)
    birth = batch.times("birth_date")
    flagged = batch.word("age_masked").is_in(["1", "true"]).fill_null(False)
    return {
        "birth": birth,
        "age": age,
        "age_masked": flagged | (masked & birth.is_null()),
        "sex": _sexes(batch),
        "race": batch.value("race").str.normalize("NFC"),
        "death": batch.ends("death_date"),
        "died": batch.value("died"),
        "stated_start": batch.times("start_date"),
        "stated_end": batch.ends("end_date", keep_open=True),
    }


def _ages(batch: Batch) -> tuple[pl.Series, pl.Series]:
    """Ages, and which of them are only a lower bound. A band such as [70-80) or 70-79 gives its middle."""
    if not batch.has("age"):
        return batch.cells("age").cast(pl.Float64), pl.repeat(False, batch.rows.height, eager=True)
    text = batch.word("age").str.replace(r" *(y|yo|yrs?|years?( old)?)$", "")
    cell = pl.col("age")

    def number(pattern: str, group: int = 1) -> pl.Expr:
        return cell.str.extract(pattern, group).cast(pl.Float64, strict=False)

    over = number(r"^(?:>|over|above) *(\d+)$") + 1
    at_least = pl.coalesce(number(r"^(?:>=|≥) *(\d+)$"), number(r"^(\d+) *(?:\+|(?:or|and) (?:older|over))$"))
    band = r"^[\[(]?(\d+) *(?:-|–|to|,) *(\d+)[\])]?$"
    upper = number(band, 2) + (number(band, 2) % 5 == 4)  # 70-79 runs until 80
    plain = pl.lit(batch.numbers(text))
    # MIMIC-III and its copies move the age of those over 89 to about 300.
    bound = pl.coalesce(over, at_least, pl.when(plain.is_between(290, 320)).then(MASKED_AGE))
    middle = pl.when(plain.is_null()).then((number(band) + upper) / 2)  # 41,5 is a number
    age, masked, banded = text.to_frame().select(
        age=pl.coalesce(bound, middle, plain), masked=bound.is_not_null(), banded=middle.is_not_null()
    )
    batch.notice(banded, "age is a band: read as its middle")
    unusable = text.is_not_null() & ~age.is_between(0, _OLDEST).fill_null(False)
    batch.reject(unusable & age.is_null(), "age is not a number", "age")
    batch.reject(unusable, f"age is below 0 or above {_OLDEST}", "age")
    return without(age, unusable), masked


def _sexes(batch: Batch) -> pl.Series:
    text = batch.word("sex")
    if (coded := text.str.contains(r"^[012](\.0)?$") & batch.kept).any():
        raise InputError(
            f"{batch.where('sex', coded.arg_max())}: sex is coded as numbers, whose meaning differs between "
            'sources. Write F and M, or in dataset.toml: sex = { column = "sex", values = { 1 = "M", 2 = "F" } }.'
        )
    sex = text.replace_strict(_SEXES, default=None, return_dtype=pl.String)
    batch.notice(text.is_not_null() & sex.is_null(), "sex is neither female nor male: read as unknown")
    return sex


def one_row_each(rows: pl.DataFrame, kind: TimeKind) -> tuple[pl.DataFrame, Counter[str]]:
    """Merge each patient's rows: the whole span of follow-up, any death, and else what the earliest row says."""
    rows = pl.concat([_ROWS.to_frame(), rows], how="diagonal")
    extras = sorted(name for name in rows.columns if name.startswith(EXTRA))
    noticed: Counter[str] = Counter()
    if kind in ("calendar", "shifted"):
        rows = rows.with_columns(born=pl.col("stated_start") - as_duration(pl.col("age")))
    else:
        rows = rows.with_columns(born=pl.lit(None, TIME))
    if rows["patient_id"].n_unique() < rows.height:
        noticed["further row of a patient: merged with the first"] = (
            rows.height - rows["patient_id"].n_unique()
        )
        earliest = ["age", "birth", "born", "age_masked", "race", *extras]
        compared = ["sex", "birth", "death"]
        rows = (
            rows.sort(["stated_start", *earliest], nulls_last=True)
            .group_by("patient_id")
            .agg(
                *(pl.col(name).drop_nulls().first() for name in earliest if name != "age_masked"),
                pl.col("age_masked")
                .filter(pl.col("age").is_not_null() | pl.col("birth").is_not_null())
                .first(),
                pl.col("death", "stated_start", "sex").min(),
                pl.col("stated_end", "died").max(),
                *((pl.col(name).min() != pl.col(name).max()).alias(f"{name} differs") for name in compared),
            )
            .with_columns(sex=pl.when(~pl.col("sex differs")).then("sex"))
        )
        for name in compared:
            noticed[f"{name} differs between a patient's rows"] = int(rows[f"{name} differs"].sum())
    rows = rows.with_columns(
        pl.col("age_masked").fill_null(False),
        birth=pl.coalesce("birth", "born"),
        key=keys_of(rows["patient_id"]),
    )
    return rows.select(*_ROWS, "key", *extras).sort("key"), noticed
