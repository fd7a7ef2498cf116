"""One item of a code set: checking it, and finding the codes that it stands for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.vocab.codes import CODED_TABLES, STANDARD_SYSTEMS, family
from phenoloom.vocab.drugs import drug_name, names_drug
from phenoloom.vocab.tables import GROUPERS, builtin_groups, group_labels

# Each kind of code, and the tables that hold it.
KINDS = {
    **dict.fromkeys(("icd9", "icd10", "ccs", "ccsr", "local"), ("diagnoses",)),
    "snomed": CODED_TABLES,
    **dict.fromkeys(("icd9proc", "icd10pcs", "cpt", "hcpcs", "procedure"), ("procedures",)),
    "drug": ("medications",),
    "lab": ("labs",),
    "term": ("terms",),
}
# The kinds whose codes have children and ranges: a code's shape as typed, and an example.
_SHAPES = {
    "icd9": (r"(\d{3}|V\d\d)(\.?\d{1,2})?|E\d{3}(\.?\d)?", "331.0 or 038"),
    "icd10": (r"[A-Z](\d([0-9A-Z](\.?[0-9A-Z]{1,4})?)?)?", "G31.0"),
    "icd9proc": (r"\d\d(\.?\d{1,2})?", "38.93"),
    "icd10pcs": (r"[0-9A-Z]{1,7}", "0210"),
    "cpt": (r"\d{4}[0-9A-Z]", "93000"),
    "hcpcs": (r"[A-Z]\d{1,4}", "G0439"),
}
_FAMILIES = {"icd9": "icd9", "icd9proc": "icd9", "icd10": "icd10", "icd10pcs": "icd10"}


class Rule(NamedTuple):
    """The codes from `first` to `last`, with their children. A name or single code has the two equal."""

    kind: str
    first: str
    last: str


def make_rule(kind: str, value: str) -> Rule:
    if not value:
        raise InputError(f"The code set has {kind}: with no code after it.")
    if kind in _SHAPES or kind in GROUPERS:
        # A final `.-` or `.x` is how publications write "and its children".
        ends = [_end(kind, end) for end in re.sub(r"\.-(?=-|$)", "", value).split("-", 1)]
        first, last = ends[0], ends[-1]
        if (int(first) > int(last)) if kind == "ccs" else (first[: len(last)] > last):
            raise InputError(f"The range {kind}:{value} in the code set runs backwards.")
        return Rule(kind, first, last)
    if kind == "snomed" and not re.fullmatch(r"[0-9]{1,18}", value):
        raise InputError(f"{value!r} in the code set is no SNOMED CT id. Write one as snomed:44054006.")
    name = drug_name(value) if kind == "drug" else value.lower()
    return Rule(kind, name, name)


def _end(kind: str, text: str) -> str:
    code = text.upper()
    if kind in GROUPERS:
        code = code.lstrip("0")
        if code not in group_labels(kind):
            example = "206" if kind == "ccs" else "CIR019"
            raise InputError(
                f"{text!r} in the code set is no {kind.upper()} group. Write one as {kind}:{example}."
            )
        return code
    shape, example = _SHAPES[kind]
    # X is a letter of ICD-10-PCS, and of ICD-10 where it opens a code.
    code = re.sub(r"[*%]$" if kind == "icd10pcs" else r"(?<=.)\.?(X{1,4}|[*%])?$", "", code)
    if not re.fullmatch(shape, code, re.ASCII):
        raise InputError(f"{text!r} in the code set is no {kind} code. Write one as {kind}:{example}.")
    return code.replace(".", "")


def matching(rules: Sequence[Rule], table: str, codes: pl.DataFrame) -> pl.Series:
    """Which rows of `system` and `code` any of the rules covers."""
    if "system" not in codes.columns:
        codes = codes.with_columns(system=None)
    codes = codes.select(pl.col("system", "code").cast(pl.String)).with_columns(
        family=family(pl.col("system"))
    )
    found = pl.zeros(codes.height, pl.Boolean, eager=True)
    for kind in {rule.kind for rule in rules if table in KINDS[rule.kind]}:
        covered = _covered(kind, [rule for rule in rules if rule.kind == kind], codes)
        found |= codes.with_columns(found=covered)["found"].fill_null(False)
    return found


def _covered(kind: str, rules: list[Rule], codes: pl.DataFrame) -> pl.Expr | pl.Series:
    system, code = pl.col("system"), pl.col("code")
    if kind in _FAMILIES:
        return (pl.col("family") == _FAMILIES[kind]) & _in_ranges(code, rules)
    if kind in ("cpt", "hcpcs"):  # CPT is the first level of HCPCS, and extracts use either name for both.
        return system.is_in(["CPT", "HCPCS"]) & _in_ranges(code.str.to_uppercase(), rules)
    if kind in GROUPERS:
        groups = codes.join(
            builtin_groups(codes, kind), on=["family", "code"], how="left", maintain_order="left"
        )
        return groups["group"].is_in([group for group in group_labels(kind) if _has_group(rules, group)])
    if kind == "drug":
        names = [drug_name(text or "") for text in codes["code"]]
        found = [any(names_drug(name, rule.first) for rule in rules) for name in names]
        return pl.Series(found, dtype=pl.Boolean)
    named = _is_named(code.str.to_lowercase(), rules)
    if kind == "snomed":
        return named & (system == "SNOMED")
    if kind == "local":
        return named & ~system.is_in(STANDARD_SYSTEMS).fill_null(False)
    if kind == "lab":  # A test in a second unit has that unit behind its name.
        return named | _is_named(code.str.to_lowercase().str.replace(r" \[[^\[]*\]$", ""), rules)
    return named


def _has_group(rules: list[Rule], group: str) -> bool:
    return any(rule.first.zfill(6) <= group.zfill(6) <= rule.last.zfill(6) for rule in rules)


def _in_ranges(code: pl.Expr, rules: list[Rule]) -> pl.Expr:
    singles: dict[int, list[str]] = {}
    for rule in rules:
        if rule.first == rule.last:
            singles.setdefault(len(rule.first), []).append(rule.first)
    return pl.any_horizontal(
        *(code.str.head(length).is_in(parents) for length, parents in singles.items()),
        *(
            (code >= rule.first) & (code.str.head(len(rule.last)) <= rule.last)
            for rule in rules
            if rule.first != rule.last
        ),
    )


def _is_named(name: pl.Expr, rules: list[Rule]) -> pl.Expr:
    """Names have no children, as x1 is no parent of x10. A final `*` asks for all that start alike."""
    starts = (name.str.starts_with(rule.first[:-1]) for rule in rules if rule.first.endswith("*"))
    return pl.any_horizontal(name.is_in([rule.first for rule in rules]), *starts)
