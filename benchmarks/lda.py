"""LDA beside tomotopy, gensim and scikit-learn, at equal held-out likelihood.

Every library's topics are scored by the same code on the same unseen rows. A peer is scored after each of its
steps, off the clock, and stops as soon as it comes within `TOLERANCE` of ours: no user could stop it sooner.
Building its corpus is off the clock too. Memory runs from the dense counts, through each library's own form of
them, to our whole fit or a peer's second step. `python -m benchmarks.lda 5000 tomotopy` runs fewer rows
and one peer.
"""

import sys
import time
from functools import partial

import numpy as np
import tomotopy
from gensim.matutils import Sparse2Corpus
from gensim.models import LdaModel, LdaMulticore
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks.harness import memory, print_table, timed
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


def gensim_steps(counts, kind=LdaModel, **options):
    corpus = list(Sparse2Corpus(sparse.csr_matrix(counts), documents_columns=False))
    words = {v: str(v) for v in range(VARIABLES)}
    model = kind(
        None, TOPICS, words, alpha=[PRIOR] * TOPICS, eta=PRIOR, eval_every=None, random_state=0, **options
    )
    return partial(model.update, corpus), model.get_topics


def sklearn_steps(counts, **options):
    priors = {"doc_topic_prior": PRIOR, "topic_word_prior": PRIOR}
    model = LatentDirichletAllocation(TOPICS, total_samples=len(counts), random_state=0, **priors, **options)
    return partial(model.partial_fit, sparse.csr_matrix(counts, dtype=float)), lambda: model.components_


PEERS = {
    "tomotopy": tomotopy_steps,
    "gensim": partial(gensim_steps, chunksize=500),
    "gensim, multicore": partial(gensim_steps, kind=LdaMulticore, workers=threads(), chunksize=500),
    "scikit-learn, online": partial(sklearn_steps, batch_size=256),
    "scikit-learn, batch": lambda counts: sklearn_steps(
        counts, batch_size=len(counts), learning_decay=0.0, n_jobs=threads()
    ),
}


def race(step, weights, test, goal, limit):
    spent, best = 0.0, -np.inf
    while best < goal and spent < limit:
        start = time.perf_counter()
        step()
        spent += time.perf_counter() - start
        best = max(best, completion(weights().astype(float), test))
    return spent, best


def two_steps(peer, counts):
    step, _ = peer(counts)
    step()
    step()


def compare(title, counts, peers):
    train, test = counts[TEST_ROWS:], counts[:TEST_ROWS]
    model = LDA(TOPICS, random_state=0)
    megabytes = memory(lambda counts: model.fit(sparse.csr_array(counts)), train)
    _, seconds = timed(partial(model.fit, sparse.csr_array(train)), repeats=3)
    score = completion(model.components_, test)
    rows = [{"library": "phenoloom", "seconds": seconds, "held-out": f"{score:.4f}"} | megabytes]
    for name in peers:
        spent, best = race(*PEERS[name](train), test, score - TOLERANCE, PATIENCE * seconds)
        ratio = f"{'' if best >= score - TOLERANCE else 'over '}{spent / seconds:.1f}"
        row = {"library": name, "seconds": spent, "held-out": f"{best:.4f}", "times ours": ratio}
        rows.append(row | memory(partial(two_steps, PEERS[name]), train))
    print_table(f"LDA, {title}: {len(train):,} x {VARIABLES}, {TOPICS} topics", rows)


def main(rows=20_000, *peers):
    rows, peers = int(rows), peers or PEERS
    compare("drawn from LDA", plant_documents(rows + TEST_ROWS, VARIABLES, TOPICS)[0], peers)
    compare(
        "planted illnesses", plant_illnesses(rows + TEST_ROWS, VARIABLES, TOPICS, total=150).counts, peers
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
