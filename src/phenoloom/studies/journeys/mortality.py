"""Death foreseen from a stay's first hours, beside TF-IDF, age and sex, and LightGBM."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from phenoloom.cohorts.splits import folds
from phenoloom.cohorts.stays import Stays, StayShard
from phenoloom.evaluate.baselines import Ceiling, Floor
from phenoloom.evaluate.calibration import calibrate
from phenoloom.evaluate.matching import unit_length
from phenoloom.features.demographics import demographics
from phenoloom.features.tokens import stay_events
from phenoloom.models.linear import linear_score, ridge_logistic
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.shards import map_shards
from phenoloom.settings.journeys import JourneysSettings
from phenoloom.studies.journeys.cohort import TRAINING
from phenoloom.studies.journeys.encoder import Corpus, Design, Encoder
from phenoloom.studies.parts.prediction import CEILING, FLOOR, Predictor, add_prediction

VECTORS, TF_IDF = "Stay vectors", "TF-IDF of the same tokens"
_SIZE, _WINDOW = 128, 5  # the ridge does the elbow's work here, so the vector is long
_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
_FOLDS = 5
_FEWEST_DEATHS = 5
_MOST_STAYS = 20_000  # to train on, and to test on: memory then does not grow with the population
_MOST_SUMMARISED = 150


class Features(NamedTuple):
    vectors: Array  # NaN for a stay with no known token
    tf_idf: sparse.csr_array


def _features(encoder: Encoder, events: pl.DataFrame, stays: int) -> Features:
    tokens = encoder.vocabulary.encode(events, stays)
    weights = np.log1p(tokens.totals(len(encoder.vocabulary))) * (1 - np.log(encoder.shares))
    return Features(encoder.vectors(encoder.bags(tokens)), sparse.csr_array(unit_length(weights)))


@dataclass(frozen=True)
class Mortality:
    """Its encoder is its own, and has seen nothing from after the horizon."""

    encoder: Encoder
    model: Array  # logistic coefficients, on the vector
    baseline: Array  # on TF-IDF
    floor: Floor

    def score(self, part: StayShard) -> pl.DataFrame:
        return self.risks(part.stays, _features(self.encoder, stay_events(part), part.stays.height))

    def risks(self, stays: pl.DataFrame, features: Features) -> pl.DataFrame:
        """The stays that have a known token, with `risk` and `risk_baseline`."""
        risk = expit(linear_score(features.vectors, self.model))
        baseline = expit(linear_score(features.tf_idf, self.baseline))
        return stays.with_columns(risk=risk, risk_baseline=baseline).drop_nans("risk")

    def saved(self) -> tuple[dict[str, Any], dict[str, Array]]:
        parameters, arrays = self.encoder.saved("early")
        arrays |= {"risk": self.model, "risk_baseline": self.baseline}
        return parameters | {"floor": self.floor.to_json()}, arrays

    @classmethod
    def load(cls, parameters: Mapping[str, Any], arrays: Mapping[str, Array]) -> Mortality:
        models = arrays["risk"], arrays["risk_baseline"]
        return cls(Encoder.load("early", parameters, arrays), *models, Floor.from_json(parameters["floor"]))


def predict_death(draft: Draft, early: Stays, settings: JourneysSettings) -> tuple[Mortality, pl.DataFrame]:
    """Fit on training stays, publish the test, and return the model with the scores of all the stays."""
    least = max(settings.min_cell, _FEWEST_DEATHS)
    _check(early.table, least, settings.horizon)
    encoder, design = _learn_encoder(early.keep(TRAINING), settings)
    in_sample = pl.col("died").is_not_null() & (pl.int_range(pl.len()).over("split") < _MOST_STAYS)
    stays, features, summaries = _read(encoder, early.keep(in_sample))
    _check(stays, least, settings.horizon)

    label, keys = stays["died"].to_numpy(), stays["key"].to_numpy()
    train = (stays["split"] == "train").to_numpy()
    fold = folds(keys[train], _FOLDS, settings.seed, "mortality")
    model, baseline = (tuned_logistic(each[train], label[train], fold) for each in features)
    floor = Floor.fit(demographics(stays.filter(train), pl.col("start")), label[train])
    mortality = Mortality(encoder, model, baseline, floor)

    scored = mortality.risks(stays, features)
    ceiling = Ceiling.fit(summaries[train], label[train].astype(int), keys[train], settings.seed).risk(
        summaries[~train]
    )
    add_test(draft, mortality, scored.filter(~train), Predictor(CEILING, "ceiling", ceiling))
    draft.facts["prediction"] = design._asdict()
    return mortality, pl.concat([scored, *early.keep(~in_sample).map(mortality.score, "Scoring stays")])


def add_test(draft: Draft, mortality: Mortality, scored: pl.DataFrame, *more: Predictor) -> None:
    """Publish how well the risks of stays that the model never saw match `died`."""
    if scored.is_empty():
        draft.leave_out("The test of the prediction", "No stay that could test it has a risk and an outcome.")
        return
    people = demographics(scored, pl.col("start")).with_columns(label=scored["died"])
    predictors = [
        Predictor(VECTORS, "study", scored["risk"].to_numpy()),
        Predictor(TF_IDF, "baseline", scored["risk_baseline"].to_numpy()),
        Predictor(FLOOR, "floor", mortality.floor.risk(people)),
    ]
    add_prediction(draft, people, [*predictors, *more])


def tuned_logistic(X: Any, label: Array, fold: Array) -> Array:
    """The ridge that cross-validates best, with the calibration of its held-out scores folded in."""
    held = [fold == number for number in np.unique(fold)]
    fits: list[Any] = [None] * len(held)
    best = np.inf, _PENALTIES[0], np.zeros(len(label))

    def refit(penalty: float, number: int) -> Array:
        return ridge_logistic(X[~held[number]], label[~held[number]], penalty, fits[number])

    for penalty in _PENALTIES:
        fits = map_shards(partial(refit, penalty), range(len(held)), local=True)
        score = np.zeros(len(label))
        for rows, fit in zip(held, fits, strict=True):
            score[rows] = linear_score(X[rows], fit)
        loss = np.logaddexp(0, score).sum() - score @ label
        if loss >= best[0]:
            break
        best = loss, penalty, score
    intercept, slope = calibrate(best[2], label).coefficients
    coefficients: Array = slope * ridge_logistic(X, label, best[1], fits[0])
    coefficients[0] += intercept
    return coefficients


def _check(early: pl.DataFrame, least: int, horizon: float) -> None:
    if early.is_empty():
        raise Unsupported(
            f"No stay was still open after {horizon:g} hours and had met the cohort's rules by then. Try a "
            "shorter --horizon."
        )
    if not early["died"].any():
        raise Unsupported(f"No death is recorded for the stays that were still open after {horizon:g} hours.")
    training = early.filter(TRAINING)
    if min(training.filter(died=died)["key"].n_unique() for died in (True, False)) < least:
        raise Unsupported(
            f"Of the training patients whose stay was still open after {horizon:g} hours, fewer than {least} "
            "died, or fewer than that survived."
        )


def _learn_encoder(training: Stays, settings: JourneysSettings) -> tuple[Encoder, Design]:
    corpus = Corpus.read(training, settings.horizon, settings.min_cell, settings.seed)
    size = min(_SIZE, len(corpus.vocabulary)) if settings.size == "auto" else settings.size
    window = _WINDOW if settings.window == "auto" else settings.window
    design = Design("dm", window, size) if settings.mode == "dm" else Design("dbow", None, size)
    return corpus.encoder(corpus.embed(design)[0]), design


def _read(encoder: Encoder, stays: Stays) -> tuple[pl.DataFrame, Features, Array]:
    """The stays that have a known token, with their features and their plain summaries."""
    parts, summaries = zip(*stays.map(partial(_with_summaries, encoder), "Embedding stays"), strict=True)
    vectors = np.vstack([part.vectors for part in parts])
    known = ~np.isnan(vectors[:, 0])
    tf_idf = sparse.vstack([part.tf_idf for part in parts], format="csr")
    return stays.table.filter(known), Features(vectors[known], tf_idf[known]), np.vstack(summaries)[known]


def _with_summaries(encoder: Encoder, part: StayShard) -> tuple[Features, Array]:
    """For the ceiling: age, sex, each common variable's count, and its lowest, highest, mean and last value."""
    events, vocabulary, value = stay_events(part), encoder.vocabulary, pl.col("value")
    common = np.argsort(-vocabulary.by_variable(encoder.shares), kind="stable")[:_MOST_SUMMARISED]
    names = vocabulary.tokens["variable"].unique(maintain_order=True)[common].to_frame().with_row_index()
    cells = (
        events.lazy()
        .join(names.lazy(), on="variable")
        .with_columns(last=pl.col("hours") == pl.col("hours").max().over("stay", "index"))
        .group_by("stay", "index")
        .agg(pl.len(), low=value.min(), high=value.max(), mean=value.mean(), last=value.filter("last").max())
        .collect()
    )
    summaries = np.full((part.stays.height, len(common), cells.width - 2), np.nan, np.float32)
    summaries[cells["stay"].to_numpy(), cells["index"].to_numpy()] = cells.drop("stay", "index").to_numpy()
    people = demographics(part.stays, pl.col("start")).select("age", pl.col("sex") == "M").cast(pl.Float32)
    plain = np.column_stack([people.to_numpy(), summaries.reshape(part.stays.height, -1)])
    return _features(encoder, events, part.stays.height), plain
