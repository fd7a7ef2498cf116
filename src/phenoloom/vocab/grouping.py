"""From codes to the variables that studies count."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from phenoloom.vocab.code_files import RULES, grouping_rules
from phenoloom.vocab.codes import CODED_TABLES, STANDARD_SYSTEMS, family
from phenoloom.vocab.drugs import drug_name, names_drug
from phenoloom.vocab.tables import GROUPERS, builtin_groups, by_longest_prefix, group_labels, icd_codes

BUILT_IN = (*GROUPERS, "none")
# `match` says how a code came by its variable. exact: the grouping lists it. stem: it is a stem, and its
# children agree. ambiguous: they do not. parent: it is newer than the grouping, and has its parent's group.
# own: it has no group, and is a variable by itself.
VARIABLES = pl.Schema(dict.fromkeys(("system", "code", "variable", "label", "match"), pl.String()))
_PREFIXES = {"labs": "lab", "terms": "term", "visits": "visit", "medications": "drug"}
_PROCEDURE_PREFIXES = {"icd9": "icd9proc", "icd10": "icd10pcs", "cpt": "cpt", "hcpcs": "hcpcs"}

_code, _system = pl.col("code"), pl.col("system")


@dataclass(frozen=True, eq=False)
class Grouping:
    """`Grouping("ccs")`, `Grouping("ccsr")`, `Grouping("none")`, or the user's own, `from_frame`."""

    name: str
    rules: pl.DataFrame = field(default_factory=RULES.to_frame)

    @classmethod
    def from_frame(cls, file: pl.DataFrame, path: Path) -> Grouping:
        return cls(*grouping_rules(file, path))

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "rules": self.rules.to_dict(as_series=False)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Grouping:
        return cls(saved["name"], pl.DataFrame(saved["rules"], schema=RULES))

    def variables(self, table: str, codes: pl.DataFrame, labels: pl.DataFrame | None = None) -> pl.DataFrame:
        """VARIABLES for a table's distinct `system` and `code`. A code in several groups has a row for each.

        `labels` are the records' names for their codes.
        """
        if "system" not in codes.columns:
            codes = codes.with_columns(system=None)
        codes = codes.select(pl.col("system", "code").cast(pl.String)).drop_nulls("code").unique()
        codes = codes.with_columns(family=family(_system), name=_code)
        if table == "medications":
            codes = codes.with_columns(
                name=pl.Series([drug_name(code) for code in codes["code"]], dtype=pl.String)
            )
        grouped = self._grouped(table, codes).select(VARIABLES.names())
        rest = codes.join(grouped, on=["system", "code"], how="anti", nulls_equal=True)
        return pl.concat([grouped, _own_variables(table, rest, labels)]).sort("variable", "system", "code")

    def with_variables(self, table: str, events: pl.DataFrame) -> pl.DataFrame:
        """A table's events, in their order, with a `variable` column. One in two groups has two rows."""
        keys = [name for name in ("system", "code") if name in events.columns]
        hashes = events.select(pl.col(keys).cast(pl.String)).hash_rows()  # which join three times as fast
        variables = self.variables(table, events.select(keys).filter(hashes.is_first_distinct()))
        variables = variables.select("variable", _hash=variables.select(keys).hash_rows())
        return (
            events.with_columns(_hash=hashes)
            .join(variables, "_hash", maintain_order="left_right")
            .drop("_hash")
        )

    def _grouped(self, table: str, codes: pl.DataFrame) -> pl.DataFrame:
        rules = self.rules.filter(pl.col("table") == table)
        icd_rules = rules.with_columns(family=family(_system)).drop_nulls("family")
        groups = [_by_name(table, codes.filter(pl.col("family").is_null()), rules)] if rules.height else []
        if icd_rules.height:
            groups.append(codes.join(_by_hierarchy(codes, icd_rules), on=["family", "code"]))
        found = [_as_variables(part, self.name, _rule_labels(rules)) for part in groups]
        # A file of drug classes alone leaves ICD diagnoses to CCS.
        if table == "diagnoses" and self.name != "none" and icd_rules.is_empty():
            grouper = self.name if self.name in GROUPERS else "ccs"
            part = codes.join(builtin_groups(codes, grouper), on=["family", "code"])
            found.append(_as_variables(part, grouper, group_labels(grouper)))
        return pl.concat([VARIABLES.to_frame(), *found])


def _rule_labels(rules: pl.DataFrame) -> dict[str, str]:
    return dict(rules.drop_nulls("label").group_by("group").agg(pl.col("label").min()).iter_rows())


def _as_variables(groups: pl.DataFrame, name: str, labels: dict[str, str]) -> pl.DataFrame:
    group = pl.col("group")
    label = group.replace_strict(labels, default=group, return_dtype=pl.String)
    return groups.with_columns(variable=f"{name}:" + group, label=label).select(VARIABLES.names()).unique()


def _by_name(table: str, codes: pl.DataFrame, rules: pl.DataFrame) -> pl.DataFrame:
    """The groups of codes that have no hierarchy. A drug has those of each of its ingredients."""
    rules = rules.filter(family(_system).is_null()).select("group", key=_code.str.to_lowercase()).unique()
    if table == "medications":
        wanted = rules["key"].unique().to_list()
        keys = {name: [key for key in wanted if names_drug(name, key)] for name in codes["name"].unique()}
        found = pl.Series([keys[name] for name in codes["name"]], dtype=pl.List(pl.String))
        codes = codes.with_columns(key=found).explode("key")
    else:
        codes = codes.with_columns(key=_code.str.to_lowercase())
    return codes.join(rules, on="key").with_columns(match=pl.lit("exact"))


def _by_hierarchy(codes: pl.DataFrame, rules: pl.DataFrame) -> pl.DataFrame:
    """An ICD code has its own groups, else its nearest listed parent's, else its children's commonest."""
    codes, rules = codes.select("family", "code").unique(), rules.select("family", "code", "group").unique()
    match = pl.when(pl.col("prefix") == _code).then(pl.lit("exact")).otherwise(pl.lit("parent"))
    listed = by_longest_prefix(codes, rules).select("family", "code", "group", match=match)
    stems = codes.join(listed, on=["family", "code"], how="anti")
    children = pl.concat(
        rules.filter(_code.str.len_chars() > length).with_columns(child=_code, code=_code.str.head(length))
        for length in range(3, 7)
    ).join(stems, on=["family", "code"])
    votes = children.with_columns(children=pl.col("child").n_unique().over("family", "code"))
    votes = votes.group_by("family", "code", "group").agg(share=pl.len() / pl.col("children").first())
    votes = votes.sort("share", "group", descending=[True, False])
    share = pl.col("share")
    chosen = votes.filter((share == 1) | pl.struct("family", "code").is_first_distinct())
    match = pl.when(share == 1).then(pl.lit("stem")).otherwise(pl.lit("ambiguous"))
    return pl.concat([listed, chosen.select("family", "code", "group", match=match)])


def _own_variables(table: str, codes: pl.DataFrame, labels: pl.DataFrame | None) -> pl.DataFrame:
    """Each code as a variable, named as a code set would name it, and labelled by the source, else by ICD."""
    label = pl.col("name")
    if table in CODED_TABLES and codes["family"].count():
        codes = codes.join(icd_codes(table, "title"), on=["family", "code"], how="left")
        label = pl.coalesce("title", label)
    if labels is not None and table != "medications":
        given = labels.filter(pl.col("table") == table).group_by("system", "code").agg(pl.col("label").min())
        codes = codes.join(given, on=["system", "code"], how="left", nulls_equal=True)
        label = pl.coalesce("label", label)
    codes = codes.with_columns(variable=_own_name(table), label=label, match=pl.lit("own"))
    return codes.with_columns(pl.col("label").min().over("variable")).select(VARIABLES.names())


def _own_name(table: str) -> pl.Expr:
    if table not in CODED_TABLES:
        return f"{_PREFIXES[table]}:" + pl.col("name")
    system = pl.coalesce("family", _system.str.to_lowercase(), pl.lit("local"))
    if table == "diagnoses":
        return system + ":" + _code
    named = system.replace_strict(_PROCEDURE_PREFIXES, default="procedure") + ":"
    plain = _system.is_in(STANDARD_SYSTEMS) | (system == "local")
    return named + pl.when(plain).then(_code).otherwise(system + "/" + _code)
