"""PhysioNet's 2012 challenge, set A (Silva et al.), as tables in the plain layout."""

import tarfile
from datetime import datetime

import polars as pl

_START = datetime(2000, 1, 1)
_DESCRIPTORS = ["RecordID", "Age", "Gender", "Height", "ICUType"]
_UNITS = {1: "coronary care", 2: "cardiac surgery", 3: "medical", 4: "surgical"}


def physionet_tables(folder):
    """Each stay is its first 48 hours, which is all that the set holds."""
    with tarfile.open(folder / "set-a.tar.gz") as archive:
        files = [archive.extractfile(member).read().decode() for member in archive if member.isfile()]
    lines = [line for file in files for line in file.splitlines()[1:]]
    rows = pl.read_csv(
        "\n".join(lines).encode(),
        has_header=False,
        schema={"time": pl.String, "test": pl.String, "value": pl.Float64},
    )
    test, value, time = pl.col("test"), pl.col("value"), pl.col("time")
    minutes = time.str.head(2).cast(int) * 60 + time.str.tail(2).cast(int)
    rows = rows.with_columns(
        patient_id=pl.when(test == "RecordID").then(value).forward_fill().cast(int),
        date=_START + pl.duration(minutes=minutes),
    ).filter(value >= 0)
    people = rows.filter(test.is_in(_DESCRIPTORS)).pivot("test", index="patient_id", values="value")
    people = people.join(pl.read_csv(folder / "Outcomes-a.txt"), left_on="patient_id", right_on="RecordID")
    return {
        "patients": people.select(
            "patient_id", age="Age", sex=pl.col("Gender").replace_strict({0: "F", 1: "M"}), start_date=_START
        ),
        "visits": people.select(
            "patient_id",
            visit_id="patient_id",
            start=_START,
            end=_START + pl.duration(hours=48),
            kind=pl.lit("icu"),
            died="In-hospital_death",
            unit=pl.col("ICUType").replace_strict(_UNITS),
        ),
        "labs": rows.filter(~test.is_in(_DESCRIPTORS)).select("patient_id", "date", "test", "value"),
    }
