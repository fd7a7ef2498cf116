"""KMeans beside scikit-learn's ten restarts, at the screen paper's size."""

import numpy as np
from sklearn import cluster

from benchmarks.harness import memory, named, print_table, timed
from phenoloom.models import KMeans
from tests.planted_labs import LABS, lab_table

PATIENTS = 155_894


def datasets():
    rng = np.random.default_rng(11)
    labs = lab_table(PATIENTS, 11, shared=0.4, missing=0)[0].select(LABS).to_numpy(order="c")
    blobs = rng.normal(size=(PATIENTS, 19)) + rng.normal(size=(6, 19))[rng.integers(6, size=PATIENTS)]
    kinds = {"two overlapping groups, skewed labs": labs, "six groups": blobs}
    for name, X in kinds.items():
        yield name, (X - X.mean(axis=0)) / X.std(axis=0)


def main():
    rows = []
    for name, X in datasets():
        for k in (2, 4, 8):
            ours, theirs = KMeans(k, random_state=0), cluster.KMeans(k, n_init=10, random_state=0)
            megabytes = named("Ours", memory(ours.fit, X)) | named("scikit-learn", memory(theirs.fit, X))
            seconds = (
                timed(lambda fit=ours.fit, X=X: fit(X), 3)[1],
                timed(lambda fit=theirs.fit, X=X: fit(X))[1],
            )
            rows.append(
                {
                    "Data": name,
                    "k": k,
                    "Ours, s": seconds[0],
                    "scikit-learn, s": seconds[1],
                    "Times as fast": seconds[1] / seconds[0],
                    "Inertia over theirs": f"{ours.inertia_ / theirs.inertia_ - 1:+.3%}",
                }
                | megabytes
            )
    print_table(f"K-means on {PATIENTS:,} x 19", rows)


if __name__ == "__main__":
    main()
