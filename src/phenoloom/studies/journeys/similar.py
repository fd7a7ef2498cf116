"""The stays most like a given one."""

import numpy as np
import polars as pl

from phenoloom.evaluate.matching import unit_length
from phenoloom.results.data import ResultData
from phenoloom.runtime.errors import InputError


def similar_stays(
    result: ResultData, visit_id: str | int, count: int = 10, *, patient_id: str | int | None = None
) -> pl.DataFrame:
    """The other stays of a journeys result, the most alike first, with their `similarity` (a cosine) and scores.

    `patient_id` is needed only where visits are numbered within each patient. The answer is patient-level data.
    """
    vectors, scores = result.patients.get("vectors"), result.scores
    if result.study != "journeys" or vectors is None or scores is None:
        raise InputError("Similar stays need a result of journeys, with its patients folder.")
    if count < 1:
        raise InputError(f"count must be 1 or more, not {count}.")
    given = vectors["visit_id"] == str(visit_id)
    if patient_id is not None:
        given &= vectors["patient_id"] == str(patient_id)
    if not given.any():
        raise InputError(
            f"No stay with a vector has the visit_id {visit_id!r}. `result.scores` lists the stays; a merged "
            "one has the id of its first visit."
        )
    if given.sum() > 1:
        raise InputError(f"Several stays have the visit_id {visit_id!r}. Give the patient_id too.")
    ids = vectors.select("patient_id", "visit_id")
    numbers = unit_length(vectors.drop(ids.columns).to_numpy().astype(float))
    cosines = np.clip(numbers @ numbers[given.arg_true()[0]], -1, 1)
    nearest = ids.with_columns(similarity=cosines).filter(~given).sort(-pl.col("similarity"), *ids.columns)
    return nearest.head(count).join(scores, on=ids.columns, maintain_order="left").head(count)
