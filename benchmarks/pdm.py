"""The Poisson Dirichlet model: recovery of planted topics, time beside JAGS, a whole population, and compiling.

`python -m benchmarks.pdm jags` runs one part: recovery, jags, population or compiling.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import sparse

from benchmarks.harness import measured, memory, print_table, timed
from phenoloom.models import PoissonDirichlet
from phenoloom.models.poisson_dirichlet import AdditivePoisson
from phenoloom.models.topics.gibbs import sample_topics
from phenoloom.models.topics.sweeps import fold_in
from phenoloom.models.topics.table import CountTable
from phenoloom.studies.topics.choice import choose_topics
from tests.planted_counts import SIMULATORS, plant, recovery

QUALITY = ("codes found", "share correlation", "R² of age and sex")
BURN_IN, DRAWS = 500, 1000  # the paper's, in each of two chains
JAGS_MODEL = """model {
  for (k in 1:K) { for (v in 1:V) { phi[k, v] ~ dgamma(1, 1) } }
  for (m in 1:M) {
    level[m] ~ dgamma(1, 1)
    theta[m, 1:K] ~ ddirch(alpha)
    for (v in 1:V) {
      z[m, v] ~ dcat(theta[m, ])
      y[m, v] ~ dpois(phi[z[m, v], v] * e[m, v] * level[m])
    }
  }
}"""


def fitted(planted, kind=PoissonDirichlet, seed=0):
    model = kind(len(planted.codes), random_state=seed)
    return model, model.fit_transform(planted.counts, expected=planted.expected)


def fit(model, counts, expected):
    return model.fit(counts, expected=expected)


def quality(planted, weights, shares):
    return dict(zip(QUALITY, map(float, recovery(planted, weights, shares)), strict=True))


def planted_truth(patients=2000, seeds=(11, 12, 13)):
    rows = []
    for (name, simulate), topics in product(SIMULATORS.items(), (6, 20)):
        figures, chosen = [], []
        for seed in seeds:
            planted = simulate(patients, 285, topics, seed=seed)
            fits = [fitted(planted, kind, seed) for kind in (PoissonDirichlet, AdditivePoisson)]
            figures.append([recovery(planted, model.components_, shares) for model, shares in fits])
            chosen.append(
                choose_topics(CountTable.of(planted.counts, planted.expected.astype("f4")), seed)[0]
            )
        worst = np.where([True, True, False], np.min(figures, axis=0), np.max(figures, axis=0)).tolist()
        rows.append(
            {"simulator": name, "topics": topics, "automatic K": ", ".join(map(str, chosen))}
            | dict(zip(QUALITY, worst[0], strict=True))
            | {"additive: codes": worst[1][0], "additive: shares": worst[1][1]}
        )
    print_table(f"PDM on {patients:,} patients x 285 codes: the worst of {len(seeds)} seeds", rows)


def run_jags(folder, topics, counts, expected):
    """The two chains run at once, a process each. Returns the first one's posterior means."""
    patients, variables = counts.shape
    data = [
        f"M <- {patients}",
        f"V <- {variables}",
        f"K <- {topics}",
        f"alpha <- c({', '.join(['0.1'] * topics)})",
    ]
    for name, matrix in (("y", counts), ("e", expected)):
        cells = ", ".join(map(str, matrix.T.ravel()))
        data.append(f"{name} <- structure(c({cells}), .Dim = c({patients}L, {variables}L))")
    (folder / "data.R").write_text("\n".join(data) + "\n")
    (folder / "model.bug").write_text(JAGS_MODEL)
    chains = []
    for chain in "12":
        (folder / f"{chain}.R").write_text(f'".RNG.name" <- "base::Wichmann-Hill"\n".RNG.seed" <- {chain}\n')
        (folder / f"{chain}.jags").write_text(
            f'model in model.bug\ndata in data.R\ncompile, nchains(1)\nparameters in "{chain}.R"\ninitialize\n'
            f"update {BURN_IN}\nmonitor phi, thin(10)\nmonitor theta, thin(10)\nupdate {DRAWS}\n"
            f"coda *, stem(out{chain})\nexit\n"
        )
        chains.append(subprocess.Popen(["jags", f"{chain}.jags"], cwd=folder, stdout=subprocess.DEVNULL))
    if sum(abs(chain.wait()) for chain in chains):
        raise RuntimeError("JAGS failed")
    means = np.loadtxt(folder / "out1chain1.txt")[:, 1].reshape(-1, DRAWS // 10).mean(axis=1)
    return means[: topics * variables].reshape(variables, topics).T, means[topics * variables :].reshape(
        topics, -1
    ).T


def beside_jags(patients=100, variables=60, topics=5):
    planted = plant(patients, variables, topics, total=200)
    (model, shares), inputs = fitted(planted), (planted.counts, planted.expected)

    def gibbs(counts, expected, burn_in=BURN_IN, draws=DRAWS):
        start, table = fit(model, counts, expected).topics_, CountTable.of(counts, expected.astype("f4"))
        sample_topics(table, start, fold_in(table, start), 0, chains=2, burn_in=burn_in, draws=draws)

    _, seconds = timed(partial(fit, model, *inputs), repeats=5)
    gibbs(*inputs, burn_in=0, draws=10)
    _, sampling = timed(partial(gibbs, *inputs))
    with tempfile.TemporaryDirectory() as folder:
        jags = partial(run_jags, Path(folder), topics)
        means, theirs = timed(partial(jags, *inputs))
        rows = [
            {"fit": name, "seconds": spent, "JAGS takes": theirs / spent} | memory(run, *inputs) | found
            for name, run, spent, found in (
                ("phenoloom", partial(fit, model), seconds, quality(planted, model.components_, shares)),
                ("phenoloom, Gibbs", gibbs, sampling, {}),
                ("JAGS", jags, theirs, quality(planted, *means)),
            )
        ]
    print_table(
        f"PDM beside JAGS: {patients} x {variables}, {topics} topics, 2 x {BURN_IN + DRAWS:,} draws", rows
    )


def population():
    fitted(plant(50, 20, 2))
    rows = []
    for patients in (700, 7200, 72_000):
        planted = plant(patients, 285, 20, total=280, additive=True, dispersion=0.3, lift=12.0)
        counts, expected = sparse.csr_array(planted.counts, dtype="f4"), planted.expected.astype("f4")
        model, seconds = timed(partial(fit, PoissonDirichlet(20, random_state=0), counts, expected))
        shares, scoring = timed(partial(model.transform, counts, expected))
        rows.append(
            {"patients": f"{patients:,}", "fit, s": seconds, "transform, s": scoring}
            | memory(partial(fit, model), counts, expected)
            | quality(planted, model.components_, shares)
        )
    print_table("PDM with 285 codes and 20 topics", rows)


def compiling():
    program = "from tests.planted_counts import plant; from phenoloom.models import PoissonDirichlet as M;"
    program += "p = plant(60, 40, 4); M(4).fit_transform(p.counts, expected=p.expected)"
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        rows = [{"run": run, "seconds": measured("-c", program)[0]} for run in ("first", "second")]
    print_table("A small PDM fit in a new process, with imports", rows)


PARTS = {"recovery": planted_truth, "jags": beside_jags, "population": population, "compiling": compiling}


def main(*parts):
    for part in parts or PARTS:
        PARTS[part]()


if __name__ == "__main__":
    main(*sys.argv[1:])
