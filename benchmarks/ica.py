"""ICA beside scikit-learn's FastICA at its best settings: float32, and `eigh` to whiten."""

import warnings

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import FastICA

from benchmarks.harness import memory, named, print_table, timed
from phenoloom.evaluate.matching import match_factors
from phenoloom.models import ICA

SOURCES = {
    "sparse": lambda random, shape: random.exponential(3, shape) * (random.random(shape) < 0.05),
    "Laplace": lambda random, shape: random.laplace(size=shape),
    "uniform": lambda random, shape: random.uniform(-2, 2, shape),
    "mixed": lambda random, shape: np.column_stack(
        [SOURCES[("sparse", "Laplace", "uniform")[k % 3]](random, shape[0]) for k in range(shape[1])]
    ),
}
# Rows, columns, sources, their kind, and the noise beside a source's variance in a column.
CASES = (
    (60_000, 1_000, 200, "sparse", 1),
    (60_000, 1_000, 200, "Laplace", 3),
    (60_000, 1_000, 200, "mixed", 1),
    (10_000, 100, 30, "uniform", 0.3),
    (2_000, 50, 10, "Laplace", 0.3),
    (500, 5, 3, "sparse", 0.1),
)


def mixture(rows, columns, sources, kind, noise):
    random = np.random.default_rng(columns)
    mixing = random.standard_normal((sources, columns), np.float32)
    X = SOURCES[kind](random, (rows, sources)).astype(np.float32) @ mixing
    return X + noise * random.standard_normal(X.shape, np.float32), mixing


def compare(rows, columns, sources, kind, noise):
    X, mixing = mixture(rows, columns, sources, kind, noise)
    row, repeats = (
        {"Size": f"{rows:,} x {columns:,} -> {sources}", "Sources": kind},
        2 if rows > 10_000 else 9,
    )
    peer = FastICA(sources, whiten_solver="eigh", random_state=0)
    for name, model in (("Ours", ICA(sources, random_state=0)), ("FastICA", peer)):
        row[f"{name}, s"] = timed(lambda model=model: model.fit(X), repeats)[1]
        row[f"{name}, recovery"] = match_factors(mixing, model.mixing_.T, either_sign=True).correlation.mean()
        row |= named(name, memory(clone(model).fit, X))
    return row | {"Times as fast": row["FastICA, s"] / row["Ours, s"]}


def main():
    with warnings.catch_warnings(action="ignore"):
        print_table("ICA", [compare(*case) for case in CASES])


if __name__ == "__main__":
    main()
