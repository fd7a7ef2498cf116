"""ICA at the size of Lasko et al.: 630,000 cross-sections x 9,195 variables -> 2,000 sources.

`python -m benchmarks.ica_paper 0.1` takes a tenth of each, and about a thousandth of the time. The full size
needs 5 GB in the temporary folder.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.harness import measured, print_table, timed
from phenoloom.evaluate.matching import match_factors
from phenoloom.models import ICA
from phenoloom.runtime.shards import blocks

PAPER = (630_000, 9_195, 2_000)


def cross_sections(rows, columns, sources, seed=0):
    """Sparse rows, as curves give them, with the first rows' expressions and the signatures.

    A source is in 0.2% to 3% of rows and moves 4 to 14 variables, which it shares with others. It shows in
    each only four times in five, at a noisy size; and 1% of all cells hold an unrelated event.
    """
    random = np.random.default_rng(seed)
    prevalence = np.exp(random.uniform(np.log(0.002), np.log(0.03), sources))
    signatures = np.zeros((sources, columns), np.float32)
    for signature, share in zip(signatures, prevalence, strict=True):
        moved = random.choice(columns, random.integers(4, 15), replace=False)
        signs = np.where(random.random(len(moved)) < 0.2, -1, 1)
        signature[moved] = signs * random.uniform(0.5, 1.5, len(moved)) * (0.01 / share) ** 0.25
    mixing, parts, first = sparse.csr_array(signatures), [], None
    for block in blocks(rows, 10_000):
        size = block.stop - block.start
        expressed = sparse.csr_array(
            random.random((size, sources), np.float32) < prevalence, dtype=np.float32
        )
        expressed.data = random.gamma(4, 0.25, expressed.nnz).astype(np.float32)
        part = expressed @ mixing
        part.data *= (random.random(part.nnz) < 0.8) * random.normal(1, 0.2, part.nnz).astype(np.float32)
        parts.append(part + 0.5 * sparse.random_array(part.shape, density=0.01, dtype=np.float32, rng=random))
        first = expressed.toarray() if first is None else first
    return sparse.vstack(parts, format="csr"), first, signatures


def fit(scale, out):
    rows, columns, sources = (round(float(scale) * size) for size in PAPER)
    X, expressed, signatures = cross_sections(rows, columns, sources)
    ica, seconds = timed(lambda: ICA(sources, random_state=0).fit(X))
    matches = match_factors(signatures, ica.mixing_.T, either_sign=True)
    found = ica.transform(X[: len(expressed)])[:, matches.second]
    alike = [abs(np.corrcoef(true, own)[0, 1]) for true, own in zip(expressed.T, found.T, strict=True)]
    row = {
        "Size": f"{rows:,} x {columns:,} -> {sources:,}",
        "Non-zero cells": f"{X.nnz:,}",
        "Fit, minutes": seconds / 60,
        "Steps on all rows": ica.n_iter_,
        "Converged": int(ica.converged_.sum()),
        "Signatures with r > 0.9": int((matches.correlation > 0.9).sum()),
        "Mean r of signatures": float(matches.correlation.mean()),
        "Mean r of expressions": float(np.mean(alike)),
    }
    Path(out).write_text(json.dumps(row))


def main(scale=1.0):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "row.json")
        _, peak = measured("-c", "import sys, benchmarks.ica_paper as b; b.fit(*sys.argv[1:])", scale, out)
        print_table(
            "ICA at the paper's size", [json.loads(out.read_text()) | {"Peak MB, with the data": peak}]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
