"""Variables that copy each other."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from phenoloom.audit.concerns import Concern
from phenoloom.records.store import Records, Shard

# A copy shows in any sample: the first patients, who are in random order, at their fullest occasions.
_PATIENTS, _OCCASIONS, _TESTS = 2000, 3, 300
_MIN_SHARED = 30
# The rank correlation of a copy, also one in another unit and rounded. Haemoglobin and haematocrit have 0.97.
_COPY = 0.999


def _fullest(shard: Shard) -> pl.DataFrame:
    occasion = ["patient_id", "time"]
    labs = shard.scan("labs").filter(pl.col("value").is_finite()).select(*occasion, "code", "value").collect()
    sizes = labs.group_by(occasion).len().sort("len", "time", descending=True)
    fullest = sizes.group_by("patient_id").head(_OCCASIONS)
    return labs.join(fullest, on=occasion, how="semi", nulls_equal=True)


def lab_sample(records: Records) -> pl.DataFrame:
    """A column for each of the commonest tests, and a row for each sampled occasion."""
    labs = records.keep(pl.int_range(pl.len()) < _PATIENTS).gather(_fullest)
    common = labs.group_by("code").len().sort("len", "code", descending=True).head(_TESTS)
    labs = labs.join(common, on="code", how="semi").with_columns(code="lab:" + pl.col("code"))
    wide = labs.pivot("code", index=["patient_id", "time"], values="value", aggregate_function="min")
    return wide.drop("patient_id", "time")


def copied_values(
    table: str, sample: pl.DataFrame, names: Mapping[str, str], patients: Mapping[str, int]
) -> Iterator[Concern]:
    """Columns whose values rise and fall together without fail, wherever both have one."""
    if sample.width < 2:
        return
    sample = sample.select(pl.nth(np.argsort(sample.columns).tolist()))
    for first, second in _candidates(sample):
        pair = pl.DataFrame({"a": sample[:, first], "b": sample[:, second]}).drop_nulls()
        if min(column.n_unique() for column in pair) < 8:
            continue
        if abs(pair.select(pl.corr("a", "b", method="spearman")).item()) < _COPY:
            continue
        copies = sample.columns[first], sample.columns[second]
        same = (pair["a"] == pair["b"]).sum() >= 0.95 * pair.height
        how = "hold the same values" if same else "are one measurement on two scales"
        yield _concern(table, copies, how, names, patients)


def _candidates(sample: pl.DataFrame) -> list[list[int]]:
    """Pairs with closely related ranks, from correlations over the rows that each pair shares."""
    ranks = np.column_stack([(column.rank() / max(column.count(), 1)).to_numpy() for column in sample])
    seen = np.isfinite(ranks).astype(float)
    ranks = np.nan_to_num(ranks)
    shared, sums = seen.T @ seen, ranks.T @ seen
    covariance = shared * (ranks.T @ ranks) - sums * sums.T
    variance = shared * ((ranks**2).T @ seen) - sums**2
    related = (covariance**2 > 0.95 * variance * variance.T) & (shared >= _MIN_SHARED)
    pairs: list[list[int]] = np.argwhere(np.triu(related, 1)).tolist()
    return pairs


def copied_diagnoses(variables: pl.DataFrame, names: Mapping[str, str]) -> Iterator[Concern]:
    """Diagnoses that are recorded on exactly the same occasions."""
    common = variables.filter(pl.col("table") == "diagnoses", pl.col("patients") >= _MIN_SHARED).sort(
        "variable"
    )
    for copies in common.partition_by("rows", "fingerprint", maintain_order=True):
        if copies.height > 1:
            patients = dict(copies.select("variable", "patients").iter_rows())
            yield _concern("diagnoses", tuple(patients), "are always recorded together", names, patients)


def respelled(variables: pl.DataFrame, names: Mapping[str, str]) -> Iterator[Concern]:
    """They are not merged, as case can matter: anti-C is not anti-c."""
    keyed = variables.with_columns(key=pl.col("variable").str.to_lowercase().str.replace_all(r"[\s_]+", ""))
    alike = keyed.filter(pl.len().over("table", "key") > 1).sort("table", "variable")
    for spellings in alike.partition_by("table", "key", maintain_order=True):
        patients = dict(spellings.select("variable", "patients").iter_rows())
        how = "differ only in case or spacing, and are separate variables"
        yield _concern(spellings["table"][0], tuple(patients), how, names, patients)._replace(
            check="two spellings"
        )


def _concern(
    table: str, copies: tuple[str, ...], how: str, names: Mapping[str, str], patients: Mapping[str, int]
) -> Concern:
    shown = tuple(names[variable] for variable in copies)
    fewest = min(patients[variable] for variable in copies)
    listed = " and ".join(f'"{name}"' for name in shown)
    return Concern("copied variables", table, f"{listed} {how}.", None, True, shown, fewest)
