"""Planted count matrices as dated ICD-9 diagnoses, and how much of the truth a study's result recovers."""

import numpy as np
import polars as pl

from phenoloom.vocab.tables import icd_codes
from tests.planted_counts import recovery


def disease_groups(count):
    """One ICD-9 code for each of so many CCS groups, of which there are about 280."""
    codes = icd_codes("diagnoses", "ccs").filter(pl.col("family") == "icd9").drop_nulls()
    longest = codes.sort(pl.col("code").str.len_chars(), "code").unique("ccs", keep="last")
    return longest.sort("ccs").head(count).select("code", variable="ccs:" + pl.col("ccs"))


def ids(count, first=0):
    return pl.Series("patient_id", [f"PERSON{first + number:07d}" for number in range(count)])


def as_tables(planted, seed=0, first=0):
    """Each count becomes that many distinct days of follow-up. Who dies at its end follows age alone."""
    rng = np.random.default_rng(seed)
    count, width = planted.counts.shape
    start, span = rng.integers(9000, 11000, count), (planted.years * 365.25).astype(int)
    died = rng.random(count) < 1 / (1 + np.exp(-(planted.age - 75) / 8))

    def dates(days):
        return pl.Series(days.astype(np.int32)).cast(pl.Date)

    patients = pl.DataFrame(
        {
            "patient_id": ids(count, first),
            "birth_date": dates(start - planted.age * 365.25),
            "sex": np.where(planted.male, "M", "F"),
            "start_date": dates(start),
            "end_date": dates(start + span),
        }
    ).with_columns(death_date=pl.when(pl.Series(died)).then("end_date"))
    row, column = np.nonzero(planted.counts)
    times = np.minimum(planted.counts[row, column], span[row])
    turn = np.arange(times.sum()) - np.repeat(times.cumsum() - times, times)
    row, column, times = (np.repeat(each, times) for each in (row, column, times))
    # A day from each of as many equal stretches.
    low, high = turn * span[row] // times, (turn + 1) * span[row] // times
    diagnoses = pl.DataFrame(
        {
            "patient_id": patients["patient_id"].gather(row),
            "date": dates(start[row] + rng.integers(low, high)),
            "code": disease_groups(width)["code"].gather(column),
            "system": "ICD9CM",
        }
    )
    return {"patients": patients, "diagnoses": diagnoses}


def recovered(planted, result):
    """`recovery`, from a result's loadings and scores."""
    count, width = planted.counts.shape
    loadings = result.tables["loadings"].pivot("factor", index="variable", values="weight")
    weights = disease_groups(width).join(loadings, on="variable", how="left", maintain_order="left")
    scores = ids(count).to_frame().join(result.scores, on="patient_id", how="left", maintain_order="left")
    shares = scores.select(r"^factor_\d+$").fill_null(strategy="mean").to_numpy()
    return recovery(planted, weights.drop("code", "variable").fill_null(0).to_numpy().T, shares)
