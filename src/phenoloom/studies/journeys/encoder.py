"""From a stay's events to its vector: tokens, their weights, and Doc2Vec."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.stays import Stays
from phenoloom.features.bags import Evidence, Weighting, amounts
from phenoloom.features.tokens import Tokens, Vocabulary, all_events
from phenoloom.models.embedding import Embedding, Mode, fit_embedding
from phenoloom.models.sequences import Sequences
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported

# Token vectors gain little from more, and memory then does not grow with the population.
_MOST_STAYS, _MOST_EVENTS, _FEWEST_OF_LONG_STAYS = 10_000, 3_000_000, 500
PROBED_STAYS = 2_500
_WITHIN_REACH = 0.9  # the share of training stays whose vectors keep their length


class Design(NamedTuple):
    mode: Mode
    window: int | None  # dbow has none
    size: int


@dataclass(frozen=True)
class Encoder:
    vocabulary: Vocabulary
    weighting: Weighting
    embedding: Embedding
    reach: float  # from the average stay
    shares: Array  # of the training stays that have each token, in bands of the smallest count shown
    horizon: float | None

    def bags(self, tokens: Tokens) -> sparse.csr_array:
        return self.weighting.bags(Evidence.of(tokens, self.vocabulary, self.horizon), self.vocabulary)

    def vectors(self, bags: sparse.csr_array) -> Array:
        """Of length 1 at most: the farthest stays, which are mostly brief and noisy, are drawn in.

        The bags have already lost the stay's length. Making every vector equally long would part a continuum at
        its middle, and scatter the stays that are near the average.
        """
        vectors = self.embedding.infer(bags).astype(float)
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), self.reach))

    def saved(self, name: str) -> tuple[dict[str, Any], dict[str, Array]]:
        parameters = {**self.vocabulary.to_json(), "scale": self.embedding.scale}
        parameters |= {"reach": self.reach, "horizon": self.horizon}
        arrays = asdict(self.weighting)
        arrays |= {"outputs": self.embedding.outputs, "centre": self.embedding.centre, "seen": self.shares}
        return {name: parameters}, {f"{name}_{key}": array for key, array in arrays.items()}

    @classmethod
    def load(cls, name: str, parameters: Mapping[str, Any], arrays: Mapping[str, Array]) -> Encoder:
        own = parameters[name]
        return cls(
            Vocabulary.from_json(own),
            Weighting(*(arrays[f"{name}_{field.name}"] for field in fields(Weighting))),
            Embedding(arrays[f"{name}_outputs"], arrays[f"{name}_centre"], own["scale"]),
            own["reach"],
            arrays[f"{name}_seen"],
            own["horizon"],
        )


@dataclass(frozen=True)
class Corpus:
    """The training stays that an encoder is learned from."""

    stays: pl.DataFrame
    vocabulary: Vocabulary
    tokens: Tokens
    weighting: Weighting
    bags: sparse.csr_array  # each scaled by how much its stay says, which does not move its vector
    shares: Array
    horizon: float | None
    seed: int

    @classmethod
    def read(cls, training: Stays, horizon: float | None, min_cell: int, seed: int) -> Corpus:
        """Of very many stays it takes the first, which are a random sample."""
        if not len(training):
            raise Unsupported("There are too few patients with a stay: none is left to train on.")
        row = pl.int_range(pl.len())
        few_events = (pl.col("events").cum_sum() <= _MOST_EVENTS) | (row < _FEWEST_OF_LONG_STAYS)
        sample = training.keep(few_events & (row < _MOST_STAYS))
        events = all_events(sample)
        vocabulary = Vocabulary.learn(events, sample, min_cell)
        tokens = vocabulary.encode(events, len(sample))
        evidence = Evidence.of(tokens, vocabulary, horizon)
        weighting = Weighting.learn(evidence, tokens, vocabulary)
        bands = np.count_nonzero(evidence.shares, axis=0) // min_cell
        shares = np.minimum((bands * min_cell + (min_cell - 1) / 2) / len(sample), 1)
        scale = sparse.diags_array(amounts(evidence, weighting.pace)).tocsr()
        bags = scale @ weighting.bags(evidence, vocabulary)
        return cls(sample.table, vocabulary, tokens, weighting, bags, shares, horizon, seed)

    @cached_property
    def sequences(self) -> Sequences:
        codes = self.vocabulary.in_order(self.tokens, self.stays, self.seed)
        return Sequences.of_lengths(codes.astype(np.int32), self.tokens.lengths)

    def embed(self, design: Design) -> tuple[Embedding, Array]:
        """The embedding, and the tokens' vectors."""
        mode, window, size = design
        return fit_embedding(self.sequences, self.bags, mode, size, window or 1, self.seed)

    def encoder(self, embedding: Embedding) -> Encoder:
        lengths = np.linalg.norm(embedding.infer(self.bags[:PROBED_STAYS]), axis=1)
        reach = max(float(np.nanquantile(lengths, _WITHIN_REACH)), 1e-6)
        return Encoder(self.vocabulary, self.weighting, embedding, reach, self.shares, self.horizon)
