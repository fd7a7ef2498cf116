"""Whether to count every day with a disease, or each disease once.

A chronic disease is coded for as long as its patient comes. Where such repeats say nothing of the patient's other
diseases, they drown what does, and topics form around the few patients with the most.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from phenoloom.features.counts import Counted, DiagnosisCounts
from phenoloom.features.expected import fit_rates
from phenoloom.models.topics.presence import events_behind, presence_table, shared_variance
from phenoloom.models.topics.table import CountTable, FactoredRows
from phenoloom.runtime.arrays import Array

_ROUNDS = 4
_CELLS = 200_000  # non-zero ones, in the sample that decides
_FEW_REPEATS = 1.25  # days for each disease that a patient has
_NEARLY = 0.95  # at a tie, presence wins: no one patient can weigh much in it


def presence_rates(counted: Counted, min_cell: int) -> Array:
    """Strata x variables: the rates of Poisson events of which only "at least one" is seen, by EM."""
    rates = None
    for _ in range(1 + _ROUNDS):
        events = counted.shards.sum(partial(_stratum_events, rates), "Expected counts")
        rates = fit_rates(replace(counted.totals, stratum_events=events), min_cell)
    assert rates is not None
    return rates


def _stratum_events(rates: Array | None, counts: DiagnosisCounts) -> sparse.csr_array:
    """The events behind each disease that is present: at first, one."""
    events = counts.observed.sign()
    if rates is not None:
        events = events_behind(presence_table(events, FactoredRows(counts.exposure, rates)))
    # Nothing says at what age they fell, so they are spread over the patient's exposure.
    spread = sparse.diags_array(1 / counts.exposure.sum(axis=1).clip(1e-30)) @ counts.exposure
    return (spread.T.tocsr() @ events).astype(np.float64)


def rates_if_clearer(
    counted: Counted, sample: DiagnosisCounts, rates: Array, min_cell: int, seed: int
) -> Array | None:
    """`presence_rates`, where a sample's diseases have as much in common without their repeats."""
    if sample.observed.sum() <= _FEW_REPEATS * sample.observed.nnz:
        return None
    days = CountTable.of(sample.observed, FactoredRows(sample.exposure, rates))
    rows = days.sampled_rows(_CELLS, seed)
    days = days.copied(rows)
    bar = _NEARLY * shared_variance(days)
    # Against the rates of days, presence can only look better than it is. That spares most data the fit.
    if shared_variance(CountTable(days.observed.sign(), days.expected)) <= bar:
        return None
    once = presence_rates(counted, min_cell)
    table = presence_table(days.observed, FactoredRows(sample.exposure[rows], once))
    return once if shared_variance(table) > bar else None
