"""scikit-learn estimators that know nothing of health records. Each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phenoloom.models.doc2vec import Doc2Vec as Doc2Vec
    from phenoloom.models.ica import ICA as ICA
    from phenoloom.models.kmeans import KMeans as KMeans
    from phenoloom.models.lda import LDA as LDA
    from phenoloom.models.poisson_dirichlet import AdditivePoisson as AdditivePoisson
    from phenoloom.models.poisson_dirichlet import PoissonDirichlet as PoissonDirichlet
    from phenoloom.models.term_vectors import TermVectors as TermVectors
    from phenoloom.models.treeshap import tree_shap as tree_shap

_MODULES = {
    "AdditivePoisson": "poisson_dirichlet",
    "Doc2Vec": "doc2vec",
    "ICA": "ica",
    "KMeans": "kmeans",
    "LDA": "lda",
    "PoissonDirichlet": "poisson_dirichlet",
    "TermVectors": "term_vectors",
    "tree_shap": "treeshap",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
