"""The paper's training: match cases with controls, filter the features, and search LightGBM's settings."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.matching import balance, match_controls
from phenoloom.features.windows import NOTE_KINDS
from phenoloom.models.trees import from_booster
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.settings.onset import OnsetSettings
from phenoloom.studies.onset.model import NOTES, Scorer
from phenoloom.studies.onset.rows import Rows
from phenoloom.studies.onset.search import Sample, Setting, search

CONTROLS_A_CASE = 4
FEWEST_CASES = {"train": 20, "validation": 5}
_SUPPORT = 10  # matched patients with a feature
_ODDS_RATIOS = (0.5, 4)
_MOST_UNMATCHED = 20_000  # controls, from whom a feature's unmatched odds are taken
# How far apart a case and a control may be, if they are alike in all else.
_CALIPERS = {"Age": 5.0, "Encounters (log)": 0.5, "Index year": 4.0}
_KEPT = ("key", "date", "split", "label")

_case, _matched, _training = pl.col("label") == 1, pl.col("weight") > 0, pl.col("split") == "train"


@dataclass(frozen=True)
class Matched:
    """One model's case-control rows: the matched, by their `weight`, and a sample of unmatched controls."""

    lead: int
    model: str
    rows: pl.DataFrame
    balance: pl.DataFrame

    @classmethod
    def of(cls, case_control: Rows, lead: int, model: str, calendar: bool) -> Matched:
        rows = case_control.where(pl.col("notes") | (model != NOTES), lead=lead)
        parts, tables = [], []
        for split, fewest in FEWEST_CASES.items():
            part = rows.where(split=split).select(*_KEPT, "index_date", "age", "sex", "encounters")
            variables, is_case = _matched_on(part, calendar), part["label"].to_numpy() == 1
            points = variables.select(
                pl.col(name).fill_null(strategy="mean").fill_null(0) / caliper
                for name, caliper in _CALIPERS.items()
                if name in variables.columns
            )
            strata = variables["Male"].cast(pl.Int8).fill_null(-1).to_numpy()
            weight = match_controls(points.to_numpy(), strata, is_case, CONTROLS_A_CASE)
            if weight[is_case].sum() < fewest:
                raise Unsupported(
                    f"It needs at least {fewest} cases among the {split.replace('train', 'training')} patients, "
                    f"each with {'enough notes' if model == NOTES else 'a record that reaches back that far'}, "
                    "and with an undiagnosed control of like age, sex and encounters."
                )
            parts.append(part.select(*_KEPT, weight=weight))
            tables.append(balance(variables, is_case, weight))
        # Rows are in the order of `key`, so the first are a random sample.
        sampled = _training & (_case | (pl.int_range(pl.len()) < _MOST_UNMATCHED))
        kept = pl.concat(parts).with_columns(sampled=sampled).filter(_matched | sampled)
        return cls(lead, model, kept.sort("key"), tables[0])


def _matched_on(rows: pl.DataFrame, calendar: bool) -> pl.DataFrame:
    variables = rows.select(
        pl.col("age").alias("Age"),
        (pl.col("sex") == "M").alias("Male"),
        pl.col("encounters").log1p().alias("Encounters (log)"),
        pl.col("index_date").dt.year().alias("Index year"),
    )
    return variables if calendar else variables.drop("Index year")


@dataclass(frozen=True)
class Trained:
    matched: Matched
    scorer: Scorer
    setting: Setting
    gain: Array  # of each feature
    supported: int  # features with support
    kept: int  # of those, the ones that passed the odds-ratio filter


def presence(features: sparse.csr_array, weight: Array) -> Array:
    """The weight of the rows that have each feature."""
    return np.bincount(features.indices, np.repeat(weight, np.diff(features.indptr)), features.shape[1])


def follows_matching(features: sparse.csr_array, rows: pl.DataFrame) -> Array:
    """Features whose unmatched odds ratio is under half or over four times the matched: they follow age or sex.

    Among few controls a rare feature's ratio strays by chance, and the strongest predictors are the rarest in
    controls. So it must also differ from 1 by three standard errors.
    """
    log_ratio, variance = np.zeros((2, features.shape[1]))
    is_case, unmatched, matched = rows.select(_case, "sampled", _training * pl.col("weight"))
    for weight, sign in ((unmatched, 1), (matched, -1)):
        for among, side in ((is_case, 1), (~is_case, -1)):
            weights = weight.to_numpy().astype(float) * among.to_numpy()
            having = presence(features, weights) + 0.5
            lacking = weights.sum() + 1 - having
            log_ratio += sign * side * np.log(having / lacking)
            if side < 0:  # The cases are all but the same in both ratios.
                variance = np.maximum(variance, 1 / having + 1 / lacking)
    low, high = np.log(_ODDS_RATIOS)
    return np.asarray(((log_ratio < low) | (log_ratio > high)) & (log_ratio**2 > 9 * variance))


def train(
    matched: Matched, features: sparse.csr_array, described: pl.DataFrame, settings: OnsetSettings
) -> Trained:
    """`features` has a row for each of `matched.rows`, and `described` has one for each of its columns."""
    rows = matched.rows
    in_training = rows.select(_training & _matched).to_series().to_numpy()
    supported = presence(features, in_training.astype(float)) >= max(_SUPPORT, settings.min_cell)
    from_notes = described["kind"].is_in(NOTE_KINDS).to_numpy()
    if matched.model != NOTES:
        supported &= ~from_notes
    # A lab's values say more than that it was measured, so the odds of that cannot rule them out.
    counted = (described["summary"] == "days").to_numpy()
    columns = np.flatnonzero(supported & ~(counted & follows_matching(features, rows)))
    if matched.model == NOTES and not from_notes[columns].any():
        raise Unsupported("No term is in the notes of enough matched patients. Check --lexicon and --cues.")

    def sample(split: str) -> Sample:
        kept = rows.with_row_index().filter(_matched, split=split)
        return Sample(
            features[kept["index"].to_numpy()][:, columns], *(kept[n].to_numpy() for n in ("label", "weight"))
        )

    gain, counts = np.zeros(len(described)), (int(supported.sum()), len(columns))
    if not len(columns):
        return Trained(matched, Scorer.empty(), Setting(np.nan, np.nan, 0, 0), gain, *counts)
    best = search(sample("train"), sample("validation"), settings.finalists, settings.min_cell, settings.seed)
    gain[columns] = best.booster.feature_importance("gain")
    trees = from_booster(best.booster, settings.min_cell)
    scorer = Scorer.of(replace(trees, feature=columns[trees.feature].astype(np.int32)))
    return Trained(matched, scorer, best.setting, gain, *counts)
