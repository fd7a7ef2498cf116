"""What curves learn from training patients: their variables, time scale, usual values and scaling."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.features.cross_sections import AGE, FEMALE, LENGTH, VARIABLES, AtRandom, Curves, traits
from phenoloom.features.plausible import bounds_and_units
from phenoloom.features.series import KINDS, SeriesReader
from phenoloom.features.variables import load_grouping
from phenoloom.records.schema import DAYS_PER_YEAR, MASKED_AGE, years_between
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.shards import merge_shards
from phenoloom.settings.signatures import SignaturesSettings

# The covariance is variables x variables.
MOST_VARIABLES = 12_000
# The paper's year-long windows and three-year spacing shrink until the median record holds this many of each.
_WINDOWS_A_RECORD, _SAMPLES_A_RECORD = 6, 3
_MEDIAN_PATIENTS = 2000  # a lab's usual value is the median of the first so many, who are in random order


@dataclass(frozen=True)
class DiscoverySet:
    curves: Curves
    matrix: sparse.csr_array  # cross-sections x variables, divided by `scale`
    patient: Array  # each cross-section's row in the records
    day: Array  # from the record's start
    scale: Array
    spacing: float  # days
    constant: list[str]  # labels of the variables that were dropped for want of variation
    rare: int  # variables dropped for being seen in too few patients
    beyond_limit: int

    @property
    def firsts(self) -> Array:
        """One cross-section of each patient, in their order: rows that are independent of each other."""
        return np.unique(self.patient, return_index=True)[1]


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _seen(shard: Shard, curves: Curves) -> pl.DataFrame:
    """For each variable: in how many `patients` it is seen, and for a lab their median `values`."""
    ages = shard.patients.with_row_index("row").select(
        "row", variable=pl.lit(AGE), value=years_between(pl.col("birth"), pl.col("start")).clip(0, MASKED_AGE)
    )
    people = pl.concat([traits(shard.patients), ages.drop_nulls()], how="diagonal")
    parts = [people.with_columns(table=pl.lit("patients"))]
    for series in curves.events(shard).values():
        each = series.group_by("column", "row", maintain_order=True).agg(pl.median("value"))
        parts.append(each.hstack(curves.variables.select("table", "variable")[each["column"]]).drop("column"))
    return (
        pl.concat(parts, how="diagonal")
        .group_by("table", "variable")
        .agg(patients=pl.len().cast(pl.Int64), values=pl.col("value").drop_nulls().head(_MEDIAN_PATIENTS))
    )


def _add_seen(*parts: pl.DataFrame) -> pl.DataFrame:
    values = pl.col("values").explode().drop_nulls().head(_MEDIAN_PATIENTS)
    return pl.concat(parts).group_by("table", "variable").agg(pl.col("patients").sum(), values)


def _courses(shard: Shard) -> pl.DataFrame:
    return shard.scan("medications").select(closed=pl.col("end").count(), all=pl.len()).collect()


def _candidates(training: Records, reader: SeriesReader, codes: pl.DataFrame) -> pl.DataFrame:
    """VARIABLES and `patients`, the most widely seen first."""
    every = codes.select("table", "variable", usual=pl.lit(0.0)).unique().sort("table", "variable")
    count = partial(_seen, curves=Curves(every, reader, codes, window=1, open_courses=False))
    seen = merge_shards(count, training.shards(), _add_seen, "Variables")
    unit = pl.col("code").replace_strict(reader.units, default=None, return_dtype=pl.String)
    # A bare number says less than the variable's name, which holds its system.
    label = pl.when(pl.col("label").str.contains(r"^[\d.]+$")).then("variable").otherwise("label")
    names = [
        pl.DataFrame({"variable": [AGE, FEMALE], "label": ["Age", "Female"], "unit": ["years", None]}),
        codes.select("variable", label=label, unit=pl.when(table="labs").then(unit)),
    ]
    kind = (
        pl.when(variable=AGE)
        .then(pl.lit("age"))
        .otherwise(pl.col("table").replace_strict(KINDS, default="trait"))
    )
    described = seen.join(
        pl.concat(names).group_by("variable").min(), on="variable", how="left"
    ).with_columns(
        label=pl.coalesce("label", pl.col("variable").str.replace("^race:", "Race: ")),
        kind=kind,
        usual=pl.when(kind.is_in(["lab", "age"])).then(pl.col("values").list.median().round_sig_figs(4)),
    )
    # A SNOMED code may be both a diagnosis and a procedure. The commoner use keeps the name.
    ranked = described.sort("patients", "variable", "table", descending=[True, False, False])
    return ranked.unique("variable", keep="first", maintain_order=True).select(*VARIABLES, "patients")


def fit_curves(records: Records, training: Records, settings: SignaturesSettings) -> DiscoverySet:
    """Sample and scale the cross-sections of cut `training` records. The curves can read all the `records`."""
    lengths = training.patients.select(LENGTH.alias("days")).filter(pl.col("days") > 0)["days"].to_numpy()
    typical = float(np.median(lengths)) if len(lengths) else 1.0
    min_cell = settings.min_cell
    window = settings.window or min(365.0, _rounded(typical / _WINDOWS_A_RECORD, 2))
    spacing = min(3 * DAYS_PER_YEAR, _rounded(typical / _SAMPLES_A_RECORD, 2))
    reader = SeriesReader(load_grouping(settings.grouping), *bounds_and_units(training, min_cell))
    codes = reader.codes(records)
    candidates = _candidates(training, reader, codes)
    common = candidates.filter(pl.col("patients") >= min_cell)
    courses = training.gather(_courses).sum()
    open_courses = bool(2 * courses["closed"][0] > courses["all"][0])
    curves = Curves(
        common.head(MOST_VARIABLES).drop("patients").sort("variable"), reader, codes, window, open_courses
    )

    timing = AtRandom(spacing, settings.seed)
    matrix, times = curves.read(training, timing), timing(training.patients)
    deviation = _deviations(matrix)
    departing = _patients_departing(matrix, times.row)
    varies = deviation > 1e-6 * np.sqrt(np.square(deviation) + np.square(matrix.mean(axis=0)))
    # A trait that nearly everyone has would give the few others away.
    others = np.where(curves.variables["kind"] == "trait", len(training) - departing, min_cell)
    kept = varies & (departing >= min_cell) & (others >= min_cell)
    # A drug given only in short courses may fall between all the sampled times: that is rare, not constant.
    constant = ~varies & ((departing > 0) | (curves.variables["kind"] != "drug").to_numpy())
    variables = curves.variables.filter(kept)
    if variables.filter(pl.col("table") != "patients").height < 2:
        raise Unsupported(
            "Signatures need at least two dated labs, codes or drugs that vary, each in at least "
            f"{min_cell} patients. Those here are constant, undated or too rare."
        )
    scale = _scales(variables["kind"].to_numpy(), deviation[kept], settings.scaling == "shared")
    return DiscoverySet(
        replace(curves, variables=variables),
        scaled(matrix[:, kept], scale),
        *times,
        scale,
        spacing,
        constant=curves.variables.filter(constant)["label"].to_list(),
        rare=candidates.height - common.height + int(np.count_nonzero(~constant & ~kept)),
        beyond_limit=common.height - curves.variables.height,
    )


def _deviations(matrix: sparse.csr_array) -> Array:
    columns, values = matrix.indices, matrix.data.astype(np.float64)
    mean, square = (
        np.bincount(columns, each, matrix.shape[1]) / matrix.shape[0] for each in (values, values**2)
    )
    return np.asarray(np.sqrt(np.maximum(square - mean**2, 0)))


def _patients_departing(matrix: sparse.csr_array, patient: Array) -> Array:
    sections = np.arange(len(patient), dtype=np.int32)
    of_patient = sparse.csr_array((np.ones(len(patient), np.float32), (patient.astype(np.int32), sections)))
    return np.bincount((of_patient @ abs(matrix)).indices, minlength=matrix.shape[1])


def _scales(kind: Array, deviation: Array, shared: bool) -> Array:
    """Two standard deviations, the span of a 0/1 variable. Sex and race stay as they are.

    Where the scale is `shared`, as in the paper, all codes have one and drugs stay 0/1; the chance variation
    of common codes then crowds out sources. Otherwise each has its own, with a floor that keeps rare ones small.
    """
    scale = np.where(kind == "trait", 1.0, 2 * deviation)
    for columns in (kind == "code", kind == "drug"):
        if columns.any():
            pooled = np.sqrt(np.mean(scale[columns] ** 2))
            scale[columns] = pooled if shared else np.maximum(scale[columns], pooled / 2)
    return np.where(shared & (kind == "drug"), 1.0, scale)


def scaled(matrix: sparse.csr_array, scale: Array) -> sparse.csr_array:
    values = matrix.data / scale.astype(np.float32)[matrix.indices]
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
