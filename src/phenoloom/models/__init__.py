"""scikit-learn estimators that know nothing of health records. Each is imported on first use."""

lazy from phenoloom.models.doc2vec import Doc2Vec
lazy from phenoloom.models.ica import ICA
lazy from phenoloom.models.kmeans import KMeans
lazy from phenoloom.models.lda import LDA
lazy from phenoloom.models.poisson_dirichlet import AdditivePoisson, PoissonDirichlet
lazy from phenoloom.models.term_vectors import TermVectors
lazy from phenoloom.models.treeshap import tree_shap

__all__ = [
    "ICA",
    "LDA",
    "AdditivePoisson",
    "Doc2Vec",
    "KMeans",
    "PoissonDirichlet",
    "TermVectors",
    "tree_shap",
]


def __dir__() -> list[str]:
    return __all__
