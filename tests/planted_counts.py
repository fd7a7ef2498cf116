"""Count matrices with planted topics and strong age and sex effects, for tests and benchmarks."""

from dataclasses import dataclass

import numpy as np

from phenoloom.evaluate.matching import match_factors


@dataclass(frozen=True)
class Planted:
    counts: np.ndarray
    expected: np.ndarray
    shares: np.ndarray
    ratios: np.ndarray
    codes: np.ndarray  # topics x the variables that each raises
    age: np.ndarray
    male: np.ndarray
    years: np.ndarray


def plant(
    patients, variables, topics, *, total=400, additive=False, dispersion=0.0, lift=8.0, alpha=0.1, seed=0
):
    """Each topic raises its own codes `lift` times. Topics mix cell by cell, as the PDM has it, or add up."""
    rng = np.random.default_rng(seed)
    age, male = rng.uniform(40, 85, patients), rng.random(patients) < 0.5
    years = rng.uniform(5, 15, patients)
    log_rate = (
        rng.normal(0, 0.7, variables)
        + np.outer((age + years / 2 - 67) / 15, rng.normal(0.2, 0.6, variables))
        + np.outer(male - 0.5, rng.normal(0, 1, variables))
    )
    own = min(variables // topics, 12)
    codes = rng.permutation(variables)[: topics * own].reshape(topics, own)
    ratios = np.ones((topics, variables))
    np.put_along_axis(ratios, codes, lift, axis=1)
    ratios /= ratios.mean(axis=0)
    expected = np.exp(log_rate) * years[:, None]
    expected *= total / expected.sum(axis=1).mean()
    shares = rng.dirichlet(np.full(topics, alpha), patients)
    if additive:
        mean = shares @ ratios
    else:
        draws = rng.random((patients, variables), np.float32)
        drawn = sum((draws > edge[:, None] for edge in shares.cumsum(axis=1).T[:-1]), np.zeros(1, np.int8))
        mean = ratios[drawn, np.arange(variables)]
    mean = mean * expected * rng.gamma(4, 1 / 4, (patients, 1))
    if dispersion:
        mean *= rng.gamma(1 / dispersion, dispersion, mean.shape)
    return Planted(rng.poisson(mean), expected, shares, ratios, codes, age, male, years)


def recovery(planted, weights, shares):
    """The share of planted codes among the matched topics' top codes, the shares' mean correlation with the
    truth, and the mean share of their variance that age and sex explain."""
    match = match_factors(planted.shares.T, shares.T)
    top = np.argsort(-weights[match.second], axis=1)[:, : planted.codes.shape[1]]
    found = sum(np.isin(true, best).sum() for true, best in zip(planted.codes[match.first], top, strict=True))
    design = np.column_stack([np.ones(len(shares)), planted.age, planted.age**2, planted.male])
    residual = shares - design @ np.linalg.lstsq(design, shares, rcond=None)[0]
    explained = 1 - residual.var(axis=0) / shares.var(axis=0)
    return found / planted.codes.size, match.correlation.mean(), explained.mean()
