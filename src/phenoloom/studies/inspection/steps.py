"""The audit as a result that can leave the hospital."""

from collections.abc import Sequence

import polars as pl

from phenoloom.audit.checks import audit
from phenoloom.audit.values import Test
from phenoloom.cohorts.cohort import select
from phenoloom.records.schema import years_between
from phenoloom.records.store import Records
from phenoloom.results.disclosure import Counts
from phenoloom.results.draft import Draft
from phenoloom.settings.tools import InspectSettings
from phenoloom.studies.parts.audit import cautions, publish_concerns
from phenoloom.studies.parts.wording import SEX_IN_WORDS

_TESTS = pl.Schema(
    {"test": pl.String, "unit": pl.String, "patients": pl.Int64}
    | dict.fromkeys(("lower_quartile", "median", "upper_quartile"), pl.Float64)
)


def run(records: Records, settings: InspectSettings) -> Draft:
    cohort = select(records, settings)
    found, everyone = audit(cohort.records), len(cohort.records)
    draft = Draft("inspect", settings, records)
    draft.attrition(cohort.attrition)
    for caution in cautions(publish_concerns(draft, found.concerns), draft):
        draft.warn(caution)
    draft.table("people", _people(cohort.records), Counts("patients", everyone, [["trait"]]))
    of_everyone = Counts("patients", everyone, derived=["rows"])
    # A row for a few patients would show that someone has that diagnosis, or was seen in that quarter.
    common = pl.col("patients") >= settings.min_cell
    if found.tables is not None:
        draft.table("contents", found.tables, of_everyone)
    if found.variables is not None:
        draft.table("variables", found.variables.filter(common).drop("rows"), Counts("patients", everyone))
    if found.coverage is not None:
        draft.table(
            "coverage",
            found.coverage.drop("codes"),
            Counts("rows", sums=[["grouper"], ["grouper", "system"]]),
        )
    if found.activity is not None:
        activity = found.activity.filter(common).select("table", "patients", year=pl.col("quarter") / 4)
        draft.table("activity", activity, Counts("patients", everyone))
    if found.tests:
        draft.table("tests", _tests(found.tests, settings.min_cell), Counts("patients", everyone))
    return draft


def _people(records: Records) -> pl.DataFrame:
    age = years_between(pl.col("birth"), pl.col("start")).round(3)  # a stated 80 is not 79.9999
    decade = (age // 10 * 10).clip(0, 90).cast(pl.Int64)
    traits = {
        "Sex": SEX_IN_WORDS,
        "Age at the start": pl.when(decade == 90)
        .then(pl.lit("90 or more"))
        .otherwise(pl.format("{} to {}", decade, decade + 9)),
        "Vital status": pl.when(pl.col("death").is_null())
        .then(pl.lit("No death recorded"))
        .otherwise(pl.lit("Died")),
    }
    return pl.concat(
        records.patients.group_by(level=level.fill_null("Unknown"))
        .len("patients")
        .sort("level")
        .select(pl.lit(trait).alias("trait"), "level", "patients")
        for trait, level in traits.items()
    )


def _tests(tests: Sequence[Test], min_cell: int) -> pl.DataFrame:
    """A quartile is some patient's value, unless each quarter of the patients is a cell that may be shown."""
    rows = [
        (test.name, test.unit, test.patients, *test.tally.quantiles(0.25, 0.5, 0.75))
        for test in tests
        if test.patients >= min_cell
    ]
    quartiles = (
        pl.when(pl.col("patients") >= 4 * min_cell).then(pl.col(pl.Float64).round_sig_figs(3)).name.keep()
    )
    return (
        pl.DataFrame(rows, schema=_TESTS, orient="row")
        .with_columns(quartiles)
        .sort(-pl.col("patients"), "test")
    )
