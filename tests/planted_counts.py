"""Count matrices with planted topics and strong age and sex effects, for tests and benchmarks."""

from dataclasses import dataclass, replace
from functools import partial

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
    patients,
    variables,
    topics,
    *,
    total=400,
    additive=False,
    dispersion=0.0,
    lift=8.0,
    alpha=0.1,
    seed=0,
    ageing=True,
):
    """Each topic raises its own codes `lift` times. Topics mix cell by cell, as the PDM has it, or add up.

    With `ageing`, rates are those of the age in the middle of follow-up, so even early counts foretell its length.
    """
    rng = np.random.default_rng(seed)
    age, male = rng.uniform(40, 85, patients), rng.random(patients) < 0.5
    years = rng.uniform(5, 15, patients)
    log_rate = (
        rng.normal(0, 0.7, variables)
        + np.outer((age + (years / 2 if ageing else 5) - 67) / 15, rng.normal(0.2, 0.6, variables))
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


def plant_illnesses(patients, variables, topics, *, total=300, seed=0):
    """Built unlike any of the models. A patient has one to three illnesses, each of which adds visits with its
    codes; neighbouring illnesses share two codes; codes come in bursts; a tenth of them belong to one sex;
    and expected counts are the observed rates in bands of age and sex."""
    rng = np.random.default_rng(seed)
    age, male = rng.uniform(30, 90, patients), rng.random(patients) < 0.45
    years = rng.uniform(3, 20, patients)
    peak = rng.uniform(20, 110, variables)
    rate = rng.lognormal(0, 0.6, variables) * (0.3 + np.exp(-(((age[:, None] - peak) / 25) ** 2)))
    rate *= np.where(male[:, None], 1, rng.lognormal(0, 0.6, variables))
    order = rng.permutation(variables)
    one_sex = order[-(variables // 10) :]
    rate[:, one_sex] *= male[:, None] == (rng.random(len(one_sex)) < 0.5)
    codes = order[8 * np.arange(topics)[:, None] + np.arange(10)]
    ratios = np.ones((topics, variables))
    np.put_along_axis(ratios, codes, rng.uniform(8, 25, codes.shape), axis=1)
    shares = np.zeros((patients, topics))
    for chance in (1, 0.5, 0.15):
        illness = rng.choice(topics, patients, p=rng.dirichlet(np.full(topics, 12)))
        shares[np.arange(patients), illness] += rng.uniform(0.3, 1, patients) * (
            rng.random(patients) < chance
        )
    shares /= shares.sum(axis=1, keepdims=True)
    mean = rate * (shares @ ratios) * (years * rng.lognormal(0, 0.4, patients))[:, None]
    bursts = rng.poisson(mean * total / 1.5 / mean.sum(axis=1).mean())
    counts = bursts + rng.negative_binomial(np.maximum(bursts, 1), 2 / 3) * (bursts > 0)
    band = np.unique(2 * (age // 10) + male, return_inverse=True)[1]
    members = band == np.arange(band.max() + 1)[:, None]
    expected = (members @ counts / (members @ years)[:, None])[band] * years[:, None]
    return Planted(counts, expected, shares, ratios, codes, age, male, years)


def plant_chronic(patients, variables, topics, *, diseases=60, lift=12.0, seed=0):
    """Topics decide who has a disease. It is then coded again and again, the more with age, follow-up and a
    patient's habit of coming, whatever their topics."""
    planted = plant(patients, variables, topics, total=diseases, additive=True, lift=lift, seed=seed)
    rng = np.random.default_rng([seed, 1])
    habit = planted.years / planted.years.mean() * rng.gamma(4, 1 / 4, patients)
    ageing = np.exp(np.outer(planted.age - planted.age.mean(), rng.uniform(0, 0.04, variables)))
    mean = rng.lognormal(np.log(2), 1.1, variables) * habit[:, None] * ageing
    counts = (planted.counts > 0) * (1 + rng.poisson(mean * rng.exponential(size=mean.shape)))
    return replace(
        planted, counts=counts, expected=planted.expected * counts.sum(axis=0) / planted.expected.sum(axis=0)
    )


SIMULATORS = {
    "cell by cell": plant,
    "cell by cell, overdispersed": partial(plant, dispersion=0.5, lift=12.0),
    "additive": partial(plant, additive=True),
    "additive, overdispersed": partial(plant, additive=True, dispersion=0.5, lift=12.0),
    "illnesses": plant_illnesses,
}


def plant_documents(rows, variables, topics, *, length=100, seed=0):
    """Counts drawn from LDA itself, and its topics."""
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(variables, 0.08), topics)
    shares = rng.dirichlet(np.full(topics, 0.15), rows)
    return rng.poisson(shares @ weights * rng.gamma(4, length / 4, (rows, 1))), weights


def completion(weights, counts, alpha=0.1):
    """Held-out log-likelihood of a token, under any library's topics: plain EM finds each row's shares from
    half of its tokens, and the other half is scored."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    seen = np.random.default_rng(0).binomial(counts, 0.5)
    shares = np.ones((len(counts), len(weights)))
    for _ in range(60):
        shares = alpha + shares * (seen / (shares @ weights) @ weights.T)
        shares /= shares.sum(axis=1, keepdims=True)
    return ((counts - seen) * np.log(shares @ weights)).sum() / (counts - seen).sum()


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
