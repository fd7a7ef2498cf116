"""Elixhauser's and Charlson's comorbidities, by the code lists of Quan et al. (Med Care 2005)."""

from functools import cache, partial

import polars as pl

from phenoloom.records.store import Records, Shard
from phenoloom.runtime.errors import Unsupported
from phenoloom.vocab.code_sets import CodeSet, parse_code_set
from phenoloom.vocab.codes import FAMILIES, family
from phenoloom.vocab.tables import comorbidity_codes, icd_codes

# Of each pair only the more severe counts, and the milder's column is 0.
_MORE_SEVERE = {
    "elixhauser_hypertension_uncomplicated": "elixhauser_hypertension_complicated",
    "elixhauser_diabetes_uncomplicated": "elixhauser_diabetes_complicated",
    "elixhauser_solid_tumor_without_metastasis": "elixhauser_metastatic_cancer",
    "charlson_mild_liver_disease": "charlson_moderate_or_severe_liver_disease",
    "charlson_diabetes_without_chronic_complication": "charlson_diabetes_with_chronic_complication",
    "charlson_any_malignancy": "charlson_metastatic_solid_tumor",
}
# Charlson's weights of 1987, where they are not 1. Age adds nothing.
_WEIGHTS = {
    "charlson_diabetes_with_chronic_complication": 2,
    "charlson_hemiplegia_or_paraplegia": 2,
    "charlson_renal_disease": 2,
    "charlson_any_malignancy": 2,
    "charlson_moderate_or_severe_liver_disease": 3,
    "charlson_metastatic_solid_tumor": 6,
    "charlson_aids_hiv": 6,
}


def category_titles(index: str) -> dict[str, str]:
    """The columns of `elixhauser` or `charlson`, and what a table should call each."""
    return {name: title for name, (title, _) in comorbidity_codes().items() if name.startswith(index)}


@cache
def _code_sets() -> dict[str, CodeSet]:
    return {name: parse_code_set(f"@{name}") for name in comorbidity_codes()}


def categories(codes: pl.DataFrame) -> pl.DataFrame:
    """Distinct diagnoses (`system`, `code`), with a Boolean column for each category."""
    # A bare 250 or E11 is diabetes without complication, as it is for CCS.
    stems = icd_codes("diagnoses", "uncomplicated").drop_nulls()
    meant = (
        codes.with_columns(family=family(pl.col("system")))
        .join(stems, on=["family", "code"], how="left", maintain_order="left")
        .select("system", code=pl.coalesce("uncomplicated", "code"))
    )
    return codes.with_columns(
        code_set.matches("diagnoses", meant).alias(name) for name, code_set in _code_sets().items()
    )


def _distinct_codes(shard: Shard) -> pl.DataFrame:
    return shard.scan("diagnoses").select("system", "code").unique().collect()


def _coded_patients(shard: Shard) -> pl.DataFrame:
    """How many patients have any diagnosis, and how many have one in ICD."""
    patient = pl.col("patient_id")
    in_icd = patient.filter(pl.col("system").is_in(list(FAMILIES)))
    return shard.scan("diagnoses").select(any=patient.n_unique(), icd=in_icd.n_unique()).collect()


def _flags(shard: Shard, listed: pl.DataFrame) -> pl.DataFrame:
    flag = pl.col(list(comorbidity_codes()))
    events = shard.scan("diagnoses").select("patient_id", "system", "code")
    found = events.join(listed.lazy(), on=["system", "code"]).group_by("patient_id").agg(flag.any()).collect()
    return shard.aligned(found).with_columns(flag.fill_null(False))


def comorbidity(records: Records) -> pl.DataFrame:
    """For each row of `records.patients`: `elixhauser_count`, `charlson_score` and a 0/1 column a category.

    Raises Unsupported where most patients with diagnoses have none in ICD, as zeros would be a wrong answer.
    """
    diagnosed, in_icd = records.gather(_coded_patients).sum().row(0)
    if not records.has("diagnoses") or in_icd < diagnosed / 2:
        raise Unsupported(
            "Elixhauser and Charlson need diagnoses in ICD-9 or ICD-10, and most patients here have none. "
            "Map the codes to ICD or, if they are ICD, name their system with --code-system."
        )
    codes = records.tally(_distinct_codes, ["system", "code"])
    names = list(comorbidity_codes())
    flags = records.gather(partial(_flags, listed=categories(codes).filter(pl.any_horizontal(names))))
    flags = flags.with_columns(pl.col(mild) & ~pl.col(severe) for mild, severe in _MORE_SEVERE.items())
    return flags.with_columns(pl.col(names).cast(pl.Int8)).select(
        "patient_id",
        pl.sum_horizontal(list(category_titles("elixhauser"))).cast(pl.Int32).alias("elixhauser_count"),
        pl.sum_horizontal(pl.col(name) * _WEIGHTS.get(name, 1) for name in category_titles("charlson"))
        .cast(pl.Int32)
        .alias("charlson_score"),
        *names,
    )
