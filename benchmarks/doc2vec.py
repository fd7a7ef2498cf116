"""Doc2Vec beside gensim, on planted groups of token sequences."""

from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from benchmarks.harness import apart, memory, named, peer, print_table, timed, timed_warm
from benchmarks.with_gensim import doc2vec
from phenoloom.models import Doc2Vec
from tests.planted_stays import grouped_sequences

CASES = {
    "1,853 x 530 tokens, faint": {"count": 1853, "tokens": 650, "length": 530, "strength": 0.4, "seed": 11},
    "5,000 x 100 tokens, clear": {"count": 5000, "tokens": 300, "length": 100, "strength": 1.0, "seed": 12},
}


def ours(lists, mode):
    return Doc2Vec(64, mode, 5, random_state=0).fit_transform(lists)


def theirs(lists, mode, epochs=10):
    """gensim's vectors, and its seconds."""
    return apart(partial(timed_warm, partial(doc2vec, mode=mode, epochs=epochs), lists), peer("gensim"))


def recovery(vectors, groups):
    centred = normalize(vectors - vectors.mean(axis=0))
    return adjusted_rand_score(
        groups, KMeans(len(np.unique(groups)), n_init=10, random_state=0).fit_predict(centred)
    )


def main():
    rows = []
    for case, shape in CASES.items():
        lists, groups = grouped_sequences(**shape)
        for mode in ("dbow", "dm"):
            vectors, seconds = timed(lambda: ours(lists, mode), 3)  # noqa: B023
            row = {"data": case, "mode": mode, "ours, s": seconds, "ours, ARI": recovery(vectors, groups)}
            for epochs in (5, 10):
                vectors, theirs_seconds = theirs(lists, mode, epochs)
                row |= {
                    f"gensim {epochs} epochs, s": theirs_seconds,
                    f"gensim {epochs} epochs, ARI": recovery(vectors, groups),
                }
            row |= named("ours", memory(partial(ours, mode=mode), lists))
            row |= named("gensim", memory(partial(doc2vec, mode=mode), lists, python=peer("gensim")))
            rows.append(row | {"times as fast as 10 epochs": theirs_seconds / seconds})
    print_table("Doc2Vec, 64 numbers, from token lists to vectors (gensim's default is 10 epochs)", rows)


if __name__ == "__main__":
    main()
