"""When each patient was followed, and until when their death would be known."""

import polars as pl

from phenoloom.records.schema import DAY_ZERO, DAYS_PER_YEAR, TIME, TimeKind

# Databases write "no end yet" as 9999-12-31, or as Oracle's last day in 4712.
OPEN_YEAR = 4000


def is_open(end: pl.Expr) -> pl.Expr:
    return end.dt.year() >= OPEN_YEAR


def as_duration(years: pl.Expr) -> pl.Expr:
    return pl.duration(seconds=(years * DAYS_PER_YEAR * 86_400).round().cast(pl.Int64), time_unit="us")


def with_life_dates(patients: pl.DataFrame, tables: dict[str, pl.DataFrame], kind: TimeKind) -> pl.DataFrame:
    """Add `first_event` and `last_event`, and the births and deaths that the data gives without a date.

    An `age` holds at day 0, or on a calendar at the start of follow-up. Someone who `died` did so at the end
    of follow-up, or of the visit in which they died.
    """
    spans = [pl.DataFrame(schema={"patient": pl.UInt32, "first": TIME, "last": TIME})]
    for table, events in tables.items():
        last = pl.col("time").max()
        fatal = {}
        if table == "visits":
            last = pl.max_horizontal(last, pl.col("end").max())
            fatal = {"fatal": pl.col("died").any(), "fatal_end": pl.col("end").filter("died").max()}
        # A placeholder such as 1900-01-01 must not start follow-up before birth.
        born = (events["time"] >= patients["birth"].dt.truncate("1d").gather(events["patient"])).fill_null(
            True
        )
        events = events.with_columns(first=pl.when(born).then("time"))
        spans.append(events.group_by("patient").agg(pl.col("first").min(), last=last, **fatal))
    spans.append(pl.DataFrame(schema={"fatal": pl.Boolean, "fatal_end": TIME}))
    seen = (
        pl.concat(spans, how="diagonal")
        .group_by("patient")
        .agg(
            pl.col("fatal").any(),
            pl.col("fatal_end").max(),
            first_event=pl.col("first").min(),
            last_event=pl.col("last").max(),
        )
    )
    day_zero = pl.lit(DAY_ZERO if kind in ("relative", "none") else None, TIME)
    stated_end = pl.when(~is_open(pl.col("stated_end"))).then("stated_end")
    aged_at = pl.coalesce(day_zero, "stated_start", "first_event", stated_end, "death")
    last_known = pl.coalesce(stated_end, "last_event", "stated_start", day_zero)
    return (
        patients.with_row_index("patient")
        .join(seen, on="patient", how="left", maintain_order="left")
        .with_columns(
            birth=pl.coalesce("birth", aged_at - as_duration(pl.col("age"))),
            death=pl.coalesce(
                "death", "fatal_end", pl.when(pl.col("died") | pl.col("fatal")).then(last_known)
            ),
        )
        .drop("patient", "fatal", "fatal_end")
    )


def with_follow_up(patients: pl.DataFrame, kind: TimeKind) -> pl.DataFrame:
    """Add `start`, `end`, `follow_up_stated` and `vital_end`, as `schema.PATIENTS` defines them."""
    stated, death = pl.col("stated_end"), pl.col("death")
    closed = pl.when(~is_open(stated)).then(stated)
    # Only on a calendar do patients share an end of the data.
    data_end = pl.max_horizontal(pl.col("last_event").max(), death.max(), closed.max())
    data_end = data_end if kind == "calendar" else pl.lit(None, TIME)
    stated_end = pl.when(is_open(stated)).then(data_end).otherwise(stated)
    # Where the living have an end date, a blank one beside a death means "until death".
    stated_end = pl.coalesce(stated_end, pl.when(stated_end.filter(death.is_null()).count() > 0).then(death))
    patients = patients.with_columns(end=stated_end, data_end=data_end)

    start = pl.coalesce("stated_start", pl.min_horizontal("first_event", "end"))
    last = pl.coalesce("end", "last_event", start)
    year_later = pl.min_horizontal(last + pl.duration(days=365, time_unit="us"), "data_end")
    followed = last.is_not_null()
    return patients.with_columns(
        start=start,
        end=pl.when(followed).then(pl.max_horizontal(start, pl.min_horizontal(last, death))),
        follow_up_stated=pl.col("end").is_not_null(),
        vital_end=pl.when(followed).then(pl.max_horizontal(start, pl.coalesce("end", year_later))),
    )
