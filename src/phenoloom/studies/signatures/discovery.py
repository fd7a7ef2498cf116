"""Finding the sources in the cross-sections, and checking that each is more than chance."""

import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from phenoloom.evaluate.matching import correlations, match_factors
from phenoloom.features.curve_fitting import DiscoverySet
from phenoloom.models.ica import ICA, SOURCE_SD
from phenoloom.models.source_count import count_sources
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import blocks, map_shards
from phenoloom.settings.signatures import SignaturesSettings
from phenoloom.studies.signatures.model import Sources

# Training patients for each source: fewer than the first are refused, and `auto` keeps to the second.
LEAST_PATIENTS, AMPLE_PATIENTS = 3, 10
RECURS = 0.75  # the correlation of a signature's two versions, from disjoint halves of the patients
_LONE = 0.85  # of a signature's squared length, in its leading variable
_COPY, _COPY_ROWS = 0.999, 5_000  # the correlation of a variable's copy, in so many cross-sections
# A source that has more of its variance from one patient is that patient's record.
_DOMINANT = 0.5
_TAMED = 0.2  # the share that the rows of leading patients are then shrunk towards, before another fit
_REFITS, _QUICK_REFIT = 10, 20_000  # at most so many fits, on at most so many cross-sections
_ROWS = 4096


@dataclass(frozen=True)
class Discovered:
    sources: Sources
    checks: pl.DataFrame  # for each source: converged, restarts, halves and single_variable
    patterns: int  # that the variables share beyond chance
    steps: int
    withheld: int  # sources that showed one patient


def require_patients(patients: int, settings: SignaturesSettings) -> None:
    if patients < (least := max(2 * settings.min_cell, 2 * AMPLE_PATIENTS)):
        raise Unsupported(f"There are too few patients: signatures need at least {least} to train on.")
    if settings.sources != "auto" and patients < LEAST_PATIENTS * settings.sources:
        raise InputError(
            f"There are too few patients for {settings.sources:,} sources: {patients:,} to train on allow at "
            f"most {patients // LEAST_PATIENTS:,}. Lower --sources, or leave it on auto."
        )


def discover_sources(found: DiscoverySet, settings: SignaturesSettings) -> Discovered:
    count, patterns = _how_many(found, settings)
    step(f"Fitting {count:,} sources to {found.matrix.shape[0]:,} cross-sections")
    matrix, patient = found.matrix, found.patient
    for _ in range(_REFITS if len(patient) <= _QUICK_REFIT else 1):
        try:
            ica = _fit(matrix, count, settings, settings.restarts)
        except InputError:
            raise InputError(
                f"The variables are too alike for {count:,} sources: some are copies or sums of others. "
                "Lower --sources."
            ) from None
        shares, leaders = _largest_shares(ica, matrix, patient)
        kept = (shares <= _DOMINANT) | (settings.min_cell == 1)
        if kept.all():
            break
        # Leaving them out would only hand the sources to the next most extreme patients.
        weight = np.ones(patient[-1] + 1, np.float32)
        np.minimum.at(weight, leaders, np.sqrt(_TAMED / shares))
        matrix = sparse.csr_array(matrix.multiply(weight[patient, None]))
    if not kept.any():
        raise Unsupported("There are too few patients: every source would show a single patient's record.")

    step("Fitting again on each half of the patients")
    mixing = ica.mixing_[:, kept]
    checks = pl.DataFrame(
        {
            "converged": ica.converged_[kept],
            "restarts": ica.agreement_[kept].round(3),
            "halves": _across_halves(matrix, patient, ica.mixing_, settings)[kept].round(3),
            "single_variable": _lone(mixing, found.matrix),
        }
    )
    arrays = (np.ascontiguousarray(each, np.float32) for each in (ica.mean_, ica.components_[kept].T, mixing))
    return Discovered(
        Sources(found.curves, found.scale, *arrays),
        checks,
        patterns,
        ica.n_iter_,
        withheld=int(np.count_nonzero(~kept)),
    )


def _lone(mixing: Array, matrix: sparse.csr_array) -> Array:
    """Whether each signature is little but its leading variable and that variable's copies."""
    squares, rows = np.square(mixing), matrix[:_COPY_ROWS].astype(np.float64)
    leading, mean = squares.argmax(axis=0), rows.mean(axis=0)
    spread = np.sqrt(np.maximum(rows.multiply(rows).mean(axis=0) - mean**2, 0))
    covariance = (rows.T @ rows[:, leading]).toarray() / rows.shape[0] - np.outer(mean, mean[leading])
    copies = np.abs(covariance) > _COPY * np.outer(spread, spread[leading]) + 1e-12
    copies[leading, np.arange(len(leading))] = True
    return np.asarray((squares * copies).sum(axis=0) > _LONE * squares.sum(axis=0))


def _how_many(found: DiscoverySet, settings: SignaturesSettings) -> tuple[int, int]:
    """The number of sources, and of patterns beyond chance."""
    independent = found.matrix[found.firsts]
    patients, variables = independent.shape
    if settings.sources != "auto" and settings.sources > variables:
        raise InputError(
            f"--sources is {settings.sources:,}, but only {variables:,} variables vary and are seen in at least "
            f"{settings.min_cell} patients. Ask for no more sources than that, or leave it on auto."
        )
    count = count_sources(independent, settings.seed)
    if settings.sources != "auto":
        return settings.sources, count.patterns
    wanted, labs = count.components, np.flatnonzero((found.curves.variables["kind"] == "lab").to_numpy())
    if len(labs):
        # The sources should be complete. A code's own variation is mostly the noise of
        # counting, but a lab's is physiology that no other variable may show.
        wanted = max(wanted, count_sources(independent[:, labs], settings.seed).complete)
    return max(2, min(wanted, patients // AMPLE_PATIENTS)), count.patterns


def _fit(matrix: sparse.csr_array, count: int, settings: SignaturesSettings, restarts: int = 0) -> ICA:
    ica = ICA(
        count,
        contrast=settings.contrast,
        restarts=restarts,
        max_iter=settings.max_iter,
        random_state=settings.seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The report names them.
        return ica.fit(matrix)


def _largest_shares(ica: ICA, matrix: sparse.csr_array, patient: Array) -> tuple[Array, Array]:
    """For each source, the largest share of its variance that comes from one patient, and who that is."""
    who, starts = np.unique(patient, return_index=True)
    bounds = np.r_[starts, len(patient)]

    def largest(people: slice) -> tuple[Array, Array]:
        first, stop = bounds[people.start], bounds[people.stop]
        squares = np.add.reduceat(np.square(ica.transform(matrix[first:stop])), starts[people] - first)
        return squares.max(axis=0), who[people][squares.argmax(axis=0)]

    sums, leaders = np.array(map_shards(largest, blocks(len(who), _ROWS), local=True)).swapaxes(0, 1)
    top = sums.argmax(axis=0), np.arange(sums.shape[1])
    return sums[top] / (len(patient) * SOURCE_SD**2), leaders[top].astype(np.intp)


def _across_halves(
    matrix: sparse.csr_array, patient: Array, mixing: Array, settings: SignaturesSettings
) -> Array:
    """For each signature, the correlation between its matches in fits to disjoint halves of the patients."""
    versions = []
    for half in (0, 1):
        try:
            found = _fit(matrix[np.flatnonzero(patient % 2 == half)], mixing.shape[1], settings).mixing_.T
        except InputError:  # Half of the patients cannot hold so many sources.
            return np.zeros(mixing.shape[1])
        versions.append(found[match_factors(mixing.T, found, either_sign=True).second])
    return np.asarray(np.abs(correlations(*versions).diagonal()))
