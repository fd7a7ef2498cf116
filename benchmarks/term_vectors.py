"""TermVectors beside gensim's CBOW, on planted synonyms."""

import os
import sys

from benchmarks.harness import memory, named, print_table, timed
from phenoloom.models import TermVectors
from tests.planted_stays import neighbour_precision, synonym_sequences

CASES = {
    "1M tokens, 2,000 terms": {"count": 10_000, "concepts": 400, "length": 100, "seed": 21},
    "5M tokens, 10,000 terms": {"count": 20_000, "concepts": 2000, "length": 250, "seed": 22},
}


def ours(lists):
    model = TermVectors(100, 10, 8, random_state=0).fit(lists)
    return list(model.vocabulary_), model.vectors_


def theirs(lists):
    from gensim.models import Word2Vec

    model = Word2Vec(lists, vector_size=100, window=10, epochs=8, min_count=1, workers=os.cpu_count())
    return model.wv.index_to_key, model.wv.vectors


def main():
    ours([["a", "b"]])
    rows = []
    cases = list(CASES)[: 1 if "--small" in sys.argv else None]
    for case in cases:
        lists = synonym_sequences(**CASES[case])
        row = {"data": case}
        for name, fit in (("ours", ours), ("gensim", theirs)):
            found, seconds = timed(lambda: fit(lists))  # noqa: B023
            row |= {f"{name}, s": seconds, f"{name}, precision": neighbour_precision(*found)}
            row |= named(name, memory(fit, lists))
        rows.append(row | {"times as fast": row["gensim, s"] / row["ours, s"]})
    print_table("CBOW: 100 numbers, window 10, 8 epochs; precision of the 4 nearest neighbours", rows)


if __name__ == "__main__":
    main()
