"""Age and sex as model inputs."""

import numpy as np
import polars as pl

from phenoloom.features.splines import age_knots, natural_spline
from phenoloom.records.schema import years_between
from phenoloom.runtime.arrays import Array


def demographics(rows: pl.DataFrame, at: pl.Expr) -> pl.DataFrame:
    """patient_id, key, age (at the given time), sex and race, from rows that hold the patients' columns."""
    return rows.select("patient_id", "key", years_between(pl.col("birth"), at).alias("age"), "sex", "race")


def age_sex_design(people: pl.DataFrame, knots: Array) -> Array:
    """A spline of `age`, and `sex`, with a column each for "not known". Any column may be constant."""
    age = people["age"].cast(pl.Float64).to_numpy()
    unknown = np.isnan(age)
    filled = np.where(unknown, np.median(knots) if len(knots) else 0.0, age)
    sex = people["sex"].cast(pl.String)
    return np.column_stack(
        [natural_spline(filled, knots), unknown, sex.eq_missing("M").to_numpy(), sex.is_null().to_numpy()]
    )


def age_sex_terms(people: pl.DataFrame, df: int = 4) -> Array:
    """`age_sex_design` with knots at these people's own ages, for a fit that no one else is scored by."""
    return age_sex_design(people, age_knots(people["age"].cast(pl.Float64).to_numpy(), df))
