"""Wide tables of labs with a known best prediction. They share nothing with `phenoloom.simulate`."""

import numpy as np
import polars as pl
from scipy.special import expit, logit

LABS = [f"lab{number:02d}" for number in range(19)]
PREVALENCE = 0.42


def lab_table(patients, seed=0, *, distance=2.3, shared=0.0, moved=12, skew=0.8, missing=0.1):
    """The table, and each row's probability of disease given its measured labs.

    `distance` is Mahalanobis's between the classes, `moved` the number of labs that differ, and `shared` the
    loading of two factors that all labs follow, with or without the disease. Every third lab is log-normal.
    """
    rng = np.random.default_rng(seed)
    loadings = shared * rng.uniform(0.3, 1, (19, 2)) * np.c_[np.ones(19), rng.choice([-1, 1], 19)]
    covariance = loadings @ loadings.T + np.eye(19)
    shift = rng.permutation(rng.uniform(0.4, 1, 19) * rng.choice([-1, 1], 19) * (np.arange(19) < moved))
    shift *= distance / np.sqrt(shift @ np.linalg.solve(covariance, shift))
    label = rng.random(patients) < PREVALENCE
    z = rng.multivariate_normal(np.zeros(19), covariance, patients) + np.outer(label, shift)
    known = rng.random(z.shape) >= missing

    # Woodbury's identity inverts each row's own covariance.
    seen = known * shift
    inner = np.eye(2) + np.einsum("nj,ja,jb->nab", known, loadings, loadings, optimize=True)
    weights = seen - known * (np.linalg.solve(inner, (seen @ loadings)[..., None])[..., 0] @ loadings.T)
    best = expit(logit(PREVALENCE) + (weights * (z - shift / 2)).sum(axis=1))

    values = np.where(np.arange(19) % 3 == 0, 5 * np.exp(skew * z), 100 + 10 * z).round(3)
    people = {
        "patient_id": [f"PT{number:07d}" for number in range(patients)],
        "age": rng.integers(30, 80, patients) + 4 * label,
        "sex": rng.choice(["F", "M"], patients),
        "disease": label.astype(int),
    }
    labs = pl.DataFrame(np.where(known, values, np.nan), schema=LABS, orient="row").fill_nan(None)
    return pl.DataFrame(people).hstack(labs), best
