"""Doc2Vec's mode, window and size, by the elbow of conformity and probe scores on training stays."""

from typing import NamedTuple

import numpy as np
import polars as pl

from phenoloom.evaluate.conformity import conformity
from phenoloom.evaluate.matching import unit_length
from phenoloom.evaluate.probes import AUROC, R_SQUARED, probe
from phenoloom.models.embedding import Embedding
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards
from phenoloom.settings.journeys import JourneysSettings
from phenoloom.studies.journeys.characteristics import probe_targets
from phenoloom.studies.journeys.encoder import PROBED_STAYS, Corpus, Design, Encoder

_SIZES, _WINDOWS = (16, 32, 64), (5, 20)
_GRID_SIZES, _GRID_WINDOWS = (8, 16, 32, 64, 128, 256), (2, 5, 10, 20, 50)
# What a longer vector, or a costlier mode, must add. Conformity rests on few tokens, and is the noisier.
ELBOW = {"informativeness": 0.02, "conformity": 0.05}
_SPLITS = 5
_MOST_TESTS = 60


class Choice(NamedTuple):
    design: Design
    encoder: Encoder
    token_vectors: Array
    tried: pl.DataFrame  # mode, window, size, conformity, informativeness and chosen


def choose(corpus: Corpus, settings: JourneysSettings) -> Choice:
    """A shorter vector is the start of a longer one, so one fit for each mode and window serves all sizes."""
    sizes = _sizes(settings, len(corpus.vocabulary))
    windows = (
        (_GRID_WINDOWS if settings.grid else _WINDOWS) if settings.window == "auto" else [settings.window]
    )
    longest = [Design("dbow", None, sizes[-1]), *(Design("dm", window, sizes[-1]) for window in windows)]
    longest = [design for design in longest if settings.mode in ("auto", design.mode)]
    fits = map_shards(corpus.embed, longest, "Training Doc2Vec", local=True)
    candidates = {
        design._replace(size=size): (embedding.shortened(size), tokens[:, :size])
        for size in sizes
        for design, (embedding, tokens) in zip(longest, fits, strict=True)
    }
    rows = np.flatnonzero(corpus.stays["drawn"].to_numpy() & (corpus.tokens.lengths > 0))[:PROBED_STAYS]
    targets = probe_targets(corpus.stays[rows], settings.split).select(pl.exclude(pl.String))
    labs = _common_labs(corpus)

    def checks(fit: tuple[Embedding, Array]) -> tuple[float, float | None]:
        vectors = corpus.encoder(fit[0]).vectors(corpus.bags[rows])
        scores = probe(vectors, targets, _SPLITS, settings.seed, settings.min_cell)
        together = conformity(
            unit_length(fit[1][labs].astype(float)), corpus.vocabulary.variable[labs], settings.seed
        )
        return together, _informativeness(scores)

    scores = map_shards(checks, candidates.values(), "Checking the vectors", local=True)
    tried = pl.DataFrame(
        [(*design, *pair) for design, pair in zip(candidates, scores, strict=True)],
        {"mode": str, "window": int, "size": int, "conformity": float, "informativeness": float},
        orient="row",
    ).fill_nan(None)
    best = elbow(tried)
    design = list(candidates)[best]
    embedding, tokens = candidates[design]
    tried = tried.with_columns(pl.col(pl.Float64).round(3), chosen=pl.int_range(pl.len()) == best)
    return Choice(design, corpus.encoder(embedding), tokens, tried)


def elbow(tried: pl.DataFrame) -> int:
    """The first row after which little is gained. The study uses the stays' vectors, so their check leads."""
    rows = tried.with_row_index()
    for check, margin in ELBOW.items():
        score = pl.col(check).fill_null(0)
        rows = rows.filter(score >= score.max() - margin)
    return int(rows["index"][0])


def _sizes(settings: JourneysSettings, tokens: int) -> list[int]:
    if settings.size != "auto":
        return [settings.size]
    return sorted({min(size, tokens) for size in (_GRID_SIZES if settings.grid else _SIZES)})


def _common_labs(corpus: Corpus) -> Array:
    """The tokens of the commonest tests that have several levels."""
    variable = corpus.vocabulary.variable
    tests = np.flatnonzero(np.bincount(variable) > 1)
    shares = corpus.vocabulary.by_variable(corpus.shares)[tests]
    return np.flatnonzero(np.isin(variable, tests[np.argsort(-shares, kind="stable")[:_MOST_TESTS]]))


def _informativeness(scores: pl.DataFrame) -> float | None:
    """The mean share of the way from chance to perfection."""
    gain = (pl.col("value") - pl.col("chance")) / (1 - pl.col("chance"))
    mean: float | None = scores.filter(pl.col("measure").is_in([AUROC, R_SQUARED])).select(gain.mean()).item()
    return mean
