"""LDA beside tomotopy, gensim and scikit-learn, at equal held-out likelihood.

Every library's topics are scored by the same code on the same unseen rows. A peer is scored after each of its
steps, off the clock, and its time ends as soon as it comes within `TOLERANCE` of ours: no user could stop it sooner.
Building its corpus is off the clock too. Memory runs from the dense counts, through each library's own form of
them, to our whole fit or a peer's second step. `python -m benchmarks.lda 5000 tomotopy` runs fewer rows
and one peer.
"""

import sys
from functools import partial

import numpy as np
import tomotopy
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks.harness import apart, memory, peer, print_table, stepped, timed
from benchmarks.with_gensim import lda_steps
from phenoloom.models import LDA
from phenoloom.runtime.shards import threads
from tests.planted_counts import completion, plant_documents, plant_illnesses

VARIABLES, TOPICS, PRIOR, TEST_ROWS = 285, 20, 0.1, 1000
TOLERANCE = 0.005  # nats a token
PATIENCE = 30  # a peer gives up at this many times our time


def tomotopy_steps(counts):
    model = tomotopy.LDAModel(k=TOPICS, alpha=PRIOR, eta=PRIOR, seed=0)
    model.optim_interval = 0
    words = np.arange(VARIABLES).astype(str)
    for row in counts[counts.any(axis=1)]:
        model.add_doc(np.repeat(words, row).tolist())

    def weights():
        found = np.full((TOPICS, VARIABLES), 1e-9)
        found[:, list(map(int, model.used_vocabs))] = [model.get_topic_word_dist(k) for k in range(TOPICS)]
        return found

    return partial(model.train, 5, workers=threads()), weights


def sklearn_steps(counts, **options):
    priors = {"doc_topic_prior": PRIOR, "topic_word_prior": PRIOR}
    model = LatentDirichletAllocation(TOPICS, total_samples=len(counts), random_state=0, **priors, **options)
    return partial(model.partial_fit, sparse.csr_matrix(counts, dtype=float)), lambda: model.components_


PEERS = {
    "tomotopy": tomotopy_steps,
    "gensim": partial(lda_steps, topics=TOPICS, prior=PRIOR),
    "gensim, multicore": partial(lda_steps, topics=TOPICS, prior=PRIOR, workers=threads()),
    "scikit-learn, online": partial(sklearn_steps, batch_size=256),
    "scikit-learn, batch": lambda counts: sklearn_steps(
        counts, batch_size=len(counts), learning_decay=0.0, n_jobs=threads()
    ),
}


def race(trace, test, goal):
    """The time and score of the first step that reaches the goal, or else of the last."""
    best = -np.inf
    for spent, weights in trace:
        if (best := max(best, completion(weights.astype(float), test))) >= goal:
            return spent, best
    return trace[-1][0], best


def compare(title, counts, peers):
    train, test = counts[TEST_ROWS:], counts[:TEST_ROWS]
    model = LDA(TOPICS, random_state=0)
    megabytes = memory(lambda counts: model.fit(sparse.csr_array(counts)), train)
    _, seconds = timed(partial(model.fit, sparse.csr_array(train)), repeats=3)
    score = completion(model.components_, test)
    rows = [{"library": "phenoloom", "seconds": seconds, "held-out": f"{score:.4f}"} | megabytes]
    for name in peers:
        python = peer("gensim") if "gensim" in name else sys.executable
        trace = apart(partial(stepped, PEERS[name], train, PATIENCE * seconds), python)
        spent, best = race(trace, test, score - TOLERANCE)
        ratio = f"{'' if best >= score - TOLERANCE else 'over '}{spent / seconds:.1f}"
        row = {"library": name, "seconds": spent, "held-out": f"{best:.4f}", "times ours": ratio}
        rows.append(row | memory(partial(stepped, PEERS[name]), train, python=python))
    print_table(f"LDA, {title}: {len(train):,} x {VARIABLES}, {TOPICS} topics", rows)


def main(rows=20_000, *peers):
    rows, peers = int(rows), peers or PEERS
    compare("drawn from LDA", plant_documents(rows + TEST_ROWS, VARIABLES, TOPICS)[0], peers)
    compare(
        "planted illnesses", plant_illnesses(rows + TEST_ROWS, VARIABLES, TOPICS, total=150).counts, peers
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
