"""TermVectors beside gensim's CBOW, on planted synonyms."""

import sys
from functools import partial

from benchmarks.harness import apart, memory, named, peer, print_table, timed_warm
from benchmarks.with_gensim import cbow
from phenoloom.models import TermVectors
from tests.planted_stays import neighbour_precision, synonym_sequences

CASES = {
    "1M tokens, 2,000 terms": {"count": 10_000, "concepts": 400, "length": 100, "seed": 21},
    "5M tokens, 10,000 terms": {"count": 20_000, "concepts": 2000, "length": 250, "seed": 22},
}


def ours(lists):
    model = TermVectors(100, 10, 8, random_state=0).fit(lists)
    return list(model.vocabulary_), model.vectors_


def main():
    rows = []
    cases = list(CASES)[: 1 if "--small" in sys.argv else None]
    for case in cases:
        lists = synonym_sequences(**CASES[case])
        row = {"data": case}
        for name, fit, python in (("ours", ours, sys.executable), ("gensim", cbow, peer("gensim"))):
            found, seconds = apart(partial(timed_warm, fit, lists), python)
            row |= {f"{name}, s": seconds, f"{name}, precision": neighbour_precision(*found)}
            row |= named(name, memory(fit, lists, python=python))
        rows.append(row | {"times as fast": row["gensim, s"] / row["ours, s"]})
    print_table("CBOW: 100 numbers, window 10, 8 epochs; precision of the 4 nearest neighbours", rows)


if __name__ == "__main__":
    main()
