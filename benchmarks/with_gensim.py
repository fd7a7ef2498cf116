"""What gensim does in the benchmarks. It runs in an environment of its own: see `harness.peer`."""

import os
from functools import partial


def doc2vec(lists, mode, epochs=10):
    from gensim.models.doc2vec import Doc2Vec, TaggedDocument

    documents = [TaggedDocument(tokens, [row]) for row, tokens in enumerate(lists)]
    options = {"vector_size": 64, "window": 5, "min_count": 1, "workers": os.cpu_count()}
    return Doc2Vec(documents, dm=mode == "dm", epochs=epochs, **options).dv.vectors


def cbow(lists):
    from gensim.models import Word2Vec

    model = Word2Vec(lists, vector_size=100, window=10, epochs=8, min_count=1, workers=os.cpu_count())
    return model.wv.index_to_key, model.wv.vectors


def lda_steps(counts, topics, prior, workers=None):
    from gensim.matutils import Sparse2Corpus
    from gensim.models import LdaModel, LdaMulticore
    from scipy import sparse

    corpus = list(Sparse2Corpus(sparse.csr_matrix(counts), documents_columns=False))
    words = {v: str(v) for v in range(counts.shape[1])}
    kind = partial(LdaMulticore, workers=workers) if workers else LdaModel
    priors = {"alpha": [prior] * topics, "eta": prior}
    model = kind(None, topics, words, chunksize=500, eval_every=None, random_state=0, **priors)
    return partial(model.update, corpus), model.get_topics
