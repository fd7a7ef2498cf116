"""LightGBM over the paper's 54 settings, with poor ones dropped early."""

from heapq import nlargest
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import entr

from phenoloom.evaluate.discrimination import Outcomes, average_precision
from phenoloom.models.boosting import boosting_parameters, lightgbm
from phenoloom.runtime.arrays import Array

TREES = 300
_PAPER_ROWS = 130_000
_RATES = (0.02, 0.015, 0.01)
_TREES_TO_COMPARE = 8
_TREES_BETWEEN_CHECKS = 50


class Setting(NamedTuple):
    feature_fraction: float
    learning_rate: float
    min_data_in_leaf: int
    num_leaves: int


class Sample(NamedTuple):
    features: sparse.csr_array  # a zero is a missing value
    label: Array
    weight: Array


def paper_settings(rows: int, min_cell: int) -> list[Setting]:
    """The paper's grid. Leaves shrink with the root of the rows, and settings that then agree are tried once."""
    scale = min(1.0, (rows / _PAPER_ROWS) ** 0.5)
    sizes = [max(min_cell, round(size * scale)) for size in (1000, 800, 500)]
    grid = product((0.25, 0.2, 0.15), _RATES, sizes, (63, 127))
    found = (Setting(share, rate, size, max(2, min(most, rows // size))) for share, rate, size, most in grid)
    return list(dict.fromkeys(found))


class Trial:
    """One setting's booster as it grows, and its scores for the validation rows."""

    def __init__(self, setting: Setting, booster: Any, validation: Sample) -> None:
        self.setting, self.booster, self.trees = setting, booster, 0
        self._validation, self._scores = validation, np.zeros(len(validation.label))

    def grow(self, trees: int) -> None:
        start = self.booster.current_iteration()
        for _ in range(trees - self.trees):
            self.booster.update()
        self.trees = trees
        if self.booster.current_iteration() > start:
            self._scores += self.booster.predict(
                self._validation.features, start_iteration=start, raw_score=True, num_threads=1
            )

    def finish(self) -> None:
        """Grow up to the paper's 300 trees, for as long as they help."""
        label, weight = self._validation.label, self._validation.weight
        share = np.average(label, weights=weight)
        best = entr([share, 1 - share]).sum()  # the loss without any tree
        for trees in range(_TREES_BETWEEN_CHECKS, TREES + 1, _TREES_BETWEEN_CHECKS):
            self.grow(trees)
            loss = np.average(np.logaddexp(0, np.where(label, -self._scores, self._scores)), weights=weight)
            if loss >= best:
                return
            best = loss

    def precision(self) -> float:
        outcomes = Outcomes.of(self._validation.label, self._validation.weight)
        return float(np.nan_to_num(average_precision(outcomes, self._scores, resamples=1).value))


def search(training: Sample, validation: Sample, finalists: int, min_cell: int, seed: int) -> Trial:
    """The trial with the best average precision on the validation rows. `finalists` are grown in full."""
    library, rows = lightgbm(), len(training.label)
    # Bins of `min_cell` rows keep a threshold from lying beside an outlying patient's value.
    shared = boosting_parameters(
        seed,
        zero_as_missing=True,
        feature_pre_filter=False,
        max_bin=int(np.clip(rows // 50, 15, 63)),
        min_data_in_bin=min_cell,
    )
    data = library.Dataset(
        sparse.csr_matrix(training.features), training.label, weight=training.weight, params=shared
    )
    validation = validation._replace(features=sparse.csr_matrix(validation.features))

    def trial(setting: Setting) -> Trial:
        started = Trial(setting, library.Booster(shared | setting._asdict(), data), validation)
        started.grow(_TREES_TO_COMPARE)
        return started

    # So few trees are all but the same at each of these learning rates, so the highest stands for the three.
    # It is also the first to be grown in full: when stopped early, it is much like a lower one.
    tried = (trial(each) for each in paper_settings(rows, min_cell) if each.learning_rate == _RATES[0])
    # Only the leading ones are kept, as a booster is as large as its data.
    shapes = nlargest(-(-finalists // len(_RATES)), tried, Trial.precision)
    trials = [
        shape if rate == _RATES[0] else trial(shape.setting._replace(learning_rate=rate))
        for shape, rate in islice(product(shapes, _RATES), finalists)
    ]
    for each in trials:
        each.finish()
    return max(trials, key=Trial.precision)
