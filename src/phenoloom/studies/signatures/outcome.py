"""Predicting the outcome from the sources and from the raw variables, and judging both on test patients."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.evaluate.baselines import Ceiling, Floor
from phenoloom.evaluate.discrimination import Outcomes
from phenoloom.features.demographics import demographics
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.progress import step
from phenoloom.settings.signatures import SignaturesSettings
from phenoloom.studies.parts.prediction import (
    CEILING,
    Predictor,
    add_prediction,
    public_auc,
    public_gain,
    require_training_cases,
)
from phenoloom.studies.signatures.learners import FOREST, LEARNERS, Tuned, for_lightgbm, tune
from phenoloom.studies.signatures.model import RAW, SOURCES, OutcomeModel, Sources, predictors

# The models are fitted and tested on a random sample of so many, which bounds their memory. All are scored.
MOST_MODELLED = 250_000
_LEAST_CASES = 5
_TOP = 20


@dataclass(frozen=True)
class _Labelled:
    people: pl.DataFrame  # demographics, with label and weight
    inputs: Mapping[str, Array | sparse.csr_array]
    train: Array

    def of(self, rows: Array) -> tuple[dict[str, Array | sparse.csr_array], Array, Array]:
        inputs = {name: X[np.flatnonzero(rows)] for name, X in self.inputs.items()}
        return inputs, self.people["label"].to_numpy()[rows], self.people["weight"].to_numpy()[rows]


def fit_outcome(draft: Draft, known: Records, sources: Sources, settings: SignaturesSettings) -> OutcomeModel:
    """`known` is the evaluation set, cut at the index dates."""
    known = known.keep(pl.col("label").is_not_null()).sample(MOST_MODELLED)
    patients = known.patients
    train, label, weight = (
        each.to_numpy() for each in patients.select(pl.col("split") == "train", "label", "weight")
    )
    require_training_cases(label[train], max(_LEAST_CASES, settings.min_cell))
    parts = zip(*known.map(sources.read, "Curves"), strict=True)
    sections, summaries = (sparse.vstack(part, format="csr") for part in parts)
    people = demographics(patients, pl.col("cutoff")).hstack(patients.select("label", "weight"))
    data = _Labelled(people, {SOURCES: sources.expressions(sections), RAW: sections}, train)

    tuned = {}
    for inputs, X in data.of(train)[0].items():
        step(f"Tuning three models on {inputs}")
        fitted = tune(X, label[train], weight[train], settings, inputs)
        tuned[inputs] = dict(sorted(fitted.items(), key=lambda item: -item[1].cv_auc))
    floor = Floor.fit(people.filter(train), label[train], weight[train])
    draft.facts |= {"best": {inputs: next(iter(each)) for inputs, each in tuned.items()}}
    _add_agreement(draft, tuned[SOURCES], np.asarray(data.inputs[SOURCES]))
    _add_models(draft, tuned, data)

    kept = {
        inputs: {
            name: each[name].model
            for name in each
            if name == draft.facts["best"][inputs] or (inputs, name) == (SOURCES, FOREST)
        }
        for inputs, each in tuned.items()
    }
    model, test = OutcomeModel(kept, floor), data.of(~train)[0]
    with draft.part("The test of the prediction"):
        if train.all():
            raise Unsupported("No test patient has a label.")
        used = np.unique(summaries.indices)
        plain = for_lightgbm(sparse.hstack([summaries[:, used], sections[:, _of_people(sources)]]))
        keys = patients["key"].to_numpy()[train]
        ceiling = Ceiling.fit(plain[train], label[train], keys, settings.seed, weight[train]).risk(
            plain[~train]
        )
        risk, baseline = (model.best(inputs).risk(test[inputs]) for inputs in (SOURCES, RAW))
        own = predictors(model, risk, baseline, floor.risk(people.filter(~train)))
        add_prediction(draft, people.filter(~train), [*own, Predictor(CEILING, "ceiling", ceiling)])
    return model


def _of_people(sources: Sources) -> Array:
    return np.flatnonzero((sources.curves.variables["table"] == "patients").to_numpy())


def _add_models(draft: Draft, tuned: Mapping[str, Mapping[str, Tuned]], data: _Labelled) -> None:
    """All six models. `gain` is the AUC on sources less that of the same learner on raw variables."""
    test, label, weight = data.of(~data.train)
    outcomes, rows = Outcomes.of(label, weight), []
    for learner in LEARNERS:
        scores = {inputs: tuned[inputs][learner].model.fit.score(X) for inputs, X in test.items()}
        gain, p = public_gain(outcomes, scores[SOURCES], scores[RAW], draft.min_cell)
        for inputs, X in test.items():
            each = tuned[inputs][learner]
            seeds = [public_auc(outcomes, fit.score(X), draft.min_cell).value for fit in each.seeds]
            rows.append(
                {"learner": learner, "inputs": inputs, "setting": each.setting, "cv_auc": each.cv_auc}
                | public_auc(outcomes, scores[inputs], draft.min_cell).columns("auc")
                | {"seed_low": min(seeds), "seed_high": max(seeds)}
                | (gain.columns("gain") | {"p": p} if inputs == SOURCES else {})
            )
    draft.table("models", pl.DataFrame(rows))


def _add_agreement(draft: Draft, tuned: Mapping[str, Tuned], expressions: Array) -> None:
    """How far the learners rank the sources alike, by mean absolute attribution in a sample of patients."""
    sizes = pl.DataFrame(
        {
            name: np.abs(tuned[name].model.fit.attributions(expressions[:512])).mean(axis=0)
            for name in LEARNERS
        }
    )
    top = min(_TOP, max(1, sizes.height // 4))
    rows = [
        sizes.select(
            first=pl.lit(first),
            second=pl.lit(second),
            spearman=pl.corr(first, second, method="spearman"),
            top=top,
            shared=pl.all_horizontal(pl.col(first, second).rank("max", descending=True) <= top).sum(),
        )
        for at, first in enumerate(LEARNERS)
        for second in LEARNERS[at + 1 :]
    ]
    draft.table("ranking_agreement", pl.concat(rows))
