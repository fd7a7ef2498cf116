"""Who is studied, what is counted, and what age and sex lead one to expect."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort, among
from phenoloom.cohorts.splits import with_splits
from phenoloom.features.counts import (
    Counted,
    DiagnosisCounts,
    Unit,
    exposure_unit,
    is_undated,
    undated_share,
)
from phenoloom.features.expected import fit_rates
from phenoloom.features.rate_table import RateTable
from phenoloom.features.variables import load_grouping, variable_table
from phenoloom.models.topics.sweeps import Kind
from phenoloom.records.store import Records
from phenoloom.report.wording import listing
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.cohort import CohortSettings
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.topics.model import Baseline, TopicModel, scored
from phenoloom.studies.topics.repeats import presence_rates, rates_if_clearer

COUNTED = ("diagnoses",)
HAS_DIAGNOSIS = "Has a modelled diagnosis during follow-up"
_FEW_DISEASES = 5
_FEWEST_VARIABLES = 4
_FEWEST_PATIENTS = 10
# Patients whose counts are in memory. They start the fit, and serve its checks.
SAMPLE = 30_000


@dataclass(frozen=True)
class Studied:
    described: Cohort  # before any rule that reads events: the survival analysis starts from here
    eligible: pl.DataFrame  # patient_id and any split, also of those without a diagnosis
    cohort: Cohort
    training: Array  # which of the cohort the model is fitted to
    diagnoses: Array  # how many were counted for each
    counted: Counted  # of the training patients, also of those without a diagnosis
    held_out: Counted | None
    sample: DiagnosisCounts  # of the cohort's first training patients
    baseline: Baseline
    rates: Array  # of days or encounters, however the baseline counts
    codes: pl.DataFrame  # the cohort's codes, and the variable of each

    def sample_patients(self) -> pl.DataFrame:
        return self.cohort.records.patients[np.flatnonzero(self.training)[: self.sample.observed.shape[0]]]

    def shares(self, model: TopicModel) -> Array:
        """Cohort x topics."""
        shares = np.empty((len(self.training), len(model.topics)), np.float32)
        for counted, rows in ((self.counted, self.training), (self.held_out, ~self.training)):
            if counted is not None:
                parts = counted.shards.map(model.shares, "Scoring patients")
                shares[rows] = np.concatenate([part[scored(part)] for part in parts])
        return shares


def studied(records: Records, settings: TopicsSettings, draft: Draft) -> Studied:
    if not records.has("diagnoses"):
        raise Unsupported("Topics are made of diagnoses, and this data has none.")
    grouping = load_grouping(settings.grouping)
    given = RateTable.read(settings.rates, grouping.name) if settings.rates else None
    unit = given.unit if given else exposure_unit(records)
    if unit == "years" and is_undated(records):
        raise InputError(
            "--rates holds rates per person-year, and these diagnoses have no dates. Give a column "
            "rate_per_encounter instead, or leave --rates out."
        )
    described = Cohort.of(records).by_description(settings)
    cohort = described.by_events(settings, COUNTED)
    held_out = _held_out(cohort.records, settings)
    counted = Counted.of(cohort.records.keep(pl.Series(~held_out)), grouping, unit)
    common = counted.totals.patients >= settings.min_cell
    variables = [name for name, kept in zip(counted.totals.variables, common, strict=True) if kept]
    if len(variables) < _FEWEST_VARIABLES:
        raise Unsupported(
            f"Topics need at least {_FEWEST_VARIABLES} disease groups that enough patients have during follow-up "
            f"(--min-cell is {settings.min_cell}), and this cohort has {len(variables) or 'none'}."
        )
    counted = counted.only(variables)

    source = source_population(records, settings).keep(~among(cohort.records.patients.filter(held_out)))
    population = counted if len(source) == (~held_out).sum() else Counted.of(source, grouping, unit)
    rates = fit_rates(population.totals.only(variables), settings.min_cell)
    if given:
        rates = _given_rates(given, variables, rates, draft)
    once = _once(counted, rates, settings)

    codes = variable_table(cohort.records, "diagnoses", grouping)
    labels = dict(codes.group_by("variable").agg(pl.col("label").min()).iter_rows())
    prevalence = _prevalence(counted.totals.patients, int((~held_out).sum()), settings.min_cell)
    names, used = [labels[name] for name in variables], rates if once is None else once
    baseline = Baseline(grouping, unit, variables, names, prevalence, used, once=once is not None)
    tally, others = np.empty((len(held_out), 3), np.float32), None
    tally[~held_out] = _tallied(counted, baseline, settings.model)
    eligible = cohort.records.patients.select("patient_id")
    if held_out.any():
        others = Counted.of(cohort.records.keep(pl.Series(held_out)), grouping, unit).only(variables)
        tally[held_out] = _tallied(others, baseline, settings.model)
        eligible = eligible.with_columns(split=pl.Series(np.where(held_out, "test", "train")))
    informative = tally[:, 0] > 0
    diagnoses, diseases = tally[informative, 1:].T
    cohort = cohort.require(HAS_DIAGNOSIS, pl.Series(informative))
    training = ~held_out[informative]
    if training.sum() < max(_FEWEST_PATIENTS, settings.min_cell):
        raise Unsupported("There are too few patients with a diagnosis to find topics.")
    draft.facts["counts"] = {
        "unit": unit,
        "grouping": grouping.name,
        "variables": len(variables),
        "once": baseline.once,
    }
    caution_about_exposure(draft, cohort.records, unit)
    if np.median(diseases) < _FEW_DISEASES:
        draft.warn(
            f"Most patients have fewer than {_FEW_DISEASES} different diseases. Their shares and subgroups then do "
            "little more than restate those diseases, and keep a trace of age and sex."
        )
    sample = _first_informative(counted, informative[~held_out])
    return Studied(
        described, eligible, cohort, training, diagnoses, counted, others, sample, baseline, rates, codes
    )


def _tallied(counted: Counted, baseline: Baseline, kind: Kind) -> Array:
    """For each patient: the diseases that the model can use, all diagnoses, and all diseases."""

    def tally(counts: DiagnosisCounts) -> Array:
        usable, observed = baseline.table(counts, kind).observed, counts.observed
        return np.column_stack([np.diff(usable.indptr), observed.sum(axis=1), np.diff(observed.indptr)])

    return np.concatenate(counted.shards.map(tally))


def _first_informative(counted: Counted, informative: Array) -> DiagnosisCounts:
    rows = np.flatnonzero(informative)[:SAMPLE]
    return counted.first(rows[-1] + 1).rows(rows)


def _once(counted: Counted, rates: Array, settings: TopicsSettings) -> Array | None:
    """The rates for counting each disease once, where that is to be done."""
    if settings.count == "once":
        if settings.rates:
            raise InputError("--rates holds rates of days or encounters, so it cannot go with --count once.")
        return presence_rates(counted, settings.min_cell)
    if settings.count == "all" or settings.rates:
        return None
    return rates_if_clearer(counted, counted.first(SAMPLE), rates, settings.min_cell, settings.seed)


def source_population(records: Records, settings: CohortSettings) -> Records:
    """Everyone, within the cohort's calendar window. Expected rates come from them."""
    window = CohortSettings.check({"from_": settings.from_, "until": settings.until})
    return Cohort.of(records).by_description(window).records


def with_local_rates(baseline: Baseline, source: Records, min_cell: int) -> Baseline:
    unit = exposure_unit(source)
    counted = Counted.of(source, baseline.grouping, unit).only(baseline.variables)
    rates = presence_rates(counted, min_cell) if baseline.once else fit_rates(counted.totals, min_cell)
    return replace(baseline, unit=unit, rates=rates)


def caution_about_exposure(draft: Draft, records: Records, unit: Unit) -> None:
    for column, name in (("birth", "age"), ("sex", "sex")):
        if records.patients[column].null_count() > len(records) / 10:
            draft.warn(f"Over a tenth of the patients have no known {name}, so their topics may reflect it.")
    if unit == "years" and undated_share(records) > 0.01:
        draft.warn(
            "Over 1% of the diagnoses have no date. They cannot be placed in follow-up, and are not counted."
        )


def _held_out(records: Records, settings: TopicsSettings) -> Array:
    """No figure of this study is a prediction, so patients are held out only where the user says who."""
    if settings.split == "random":
        return np.zeros(len(records), bool)
    return (with_splits(records, settings).patients["split"] == "test").to_numpy()


def _given_rates(given: RateTable, variables: list[str], fitted: Array, draft: Draft) -> Array:
    missing = sorted(set(variables) - given.variables)
    if len(missing) > len(variables) / 2:
        raise InputError(
            f"--rates has no rate for {len(missing):,} of the cohort's {len(variables):,} disease groups, among "
            f"them {listing(missing[:5])}. Name its variables so, and check that it is for the same --grouping."
        )
    if missing:
        draft.warn(
            f"The rate table lacks {len(missing):,} of the disease groups, such as {listing(missing[:3])}. Their "
            "rates were fitted to this data."
        )
    return np.where(np.isin(variables, missing), fitted, given.rates(variables))


def _prevalence(having: Array, patients: int, min_cell: int) -> Array:
    """Kept short of all, as the few patients without a disease are a small count too."""
    return (
        pl.Series(np.minimum(having, max(patients - min_cell, min_cell)) / patients)
        .round_sig_figs(2)
        .to_numpy()
    )
