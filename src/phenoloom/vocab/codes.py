"""The names of code systems, and the one spelling of an ICD code."""

import re

import polars as pl

# The tables whose codes belong to a system.
CODED_TABLES = ("diagnoses", "procedures")
# Every edition of an ICD revision shares one table of codes.
FAMILIES = {"ICD9CM": "icd9", "ICD9": "icd9", "ICD10CM": "icd10", "ICD10": "icd10", "ICD10PCS": "icd10"}
STANDARD_SYSTEMS = (*FAMILIES, "SNOMED", "CPT", "HCPCS")
# The system of codes that belong to no known one.
LOCAL = "local"

ICD9_SHAPE = r"^(\d{3,5}|V\d{2,4}|E\d{3,4})$"
ICD10_SHAPE = r"^[A-Z]\d[0-9A-Z]{1,5}$"

# Names in upper case, without spaces or punctuation. The numbers are HL7's identifiers of the systems.
_ALIASES = {
    "ICD9CM": r"(ICD|I)?0?9(CM|CMDX|DX|PROC|CMPROC|PCS|CMV3|CMVOL3)?|2168401113883610[34]",
    "ICD10CM": r"10|I10|(ICD)?10(CM|CMDX|DX)|2168401113883690",
    "ICD10": r"ICD10(WHO|GM|AM|CA|UK|SE|NL|CN)?|CIM10|CIE10|216840111388363",
    "ICD10PCS": r"(ICD)?10(PCS|PROC)|216840111388364",
    "SNOMED": r"SNOMED(CT)?(US)?|SCT|2168401113883696",
    "CPT": r"CPT4?|2168401113883612",
    "HCPCS": r"HCPCS(RELEASECODESETS)?",
}


def system_name(text: str | None, table: str) -> str | None:
    """The store's name for a code system, from any usual spelling or its FHIR address.

    Another name is a local system's, and stays as typed. `ICD` alone names no revision, so it is no name.
    """
    name = (text or "").strip()
    last = name.rstrip("/").rpartition("/")[2] if "://" in name else name.removeprefix("urn:oid:")
    key = re.sub(r"[\W_]", "", last.removesuffix(".0")).upper()
    if key in ("", "ICD", "ICDCM"):
        return None
    system = next((system for system, alias in _ALIASES.items() if re.fullmatch(alias, key)), name)
    # Extracts mark procedures with the revision alone, and ICD-10's procedures are ICD-10-PCS.
    return "ICD10PCS" if table == "procedures" and key in ("10", "I10", "ICD10") else system


def family(system: pl.Expr) -> pl.Expr:
    """`icd9`, `icd10`, or null for any other system."""
    return system.replace_strict(FAMILIES, default=None, return_dtype=pl.String)


def bare(code: pl.Expr) -> pl.Expr:
    """An ICD code in upper case, without dots, padding, or the marks that some editions add (†, *, !)."""
    # No code has four digits before its dot: `4280.0` is `4280` after a spell as a decimal number.
    whole = code.str.strip_chars().str.replace(r"^(\d{4,})\.0$", "${1}")
    return whole.str.to_uppercase().str.replace_all(r"[.\s'†*!+]|-$", "")


def undressed(code: pl.Expr) -> pl.Expr:
    """A standard code without its title, a spreadsheet's decimal comma, or the .0 of a decimal number."""
    return (
        code.str.strip_chars()
        .str.replace(r"^([A-Za-z\d]\d[0-9A-Z.]{1,16})(?:\s*[-–:|]\s+\pL|\s+\(?\p{Lu})\pL{2}(?s:.*)$", "${1}")
        .str.replace(r"^(\d{1,3}),(\d\d?)$", "${1}.${2}")
        .str.replace(r"^(\d{5,})\.0$", "${1}")
    )


def icd9_code(code: pl.Expr, table: str) -> pl.Expr:
    """`bare`, with the leading zeros that the place of the dot, or the code's shortness, shows were lost."""
    width = 2 if table == "procedures" else 3
    parts = code.str.strip_chars().str.extract_groups(rf"^(\d{{1,{width}}})(?:\.(\d*))?$")
    padded = parts.struct.field("1").str.zfill(width) + parts.struct.field("2").fill_null("")
    return pl.coalesce(padded, bare(code))


def normalised(system: pl.Expr, code: pl.Expr, table: str) -> pl.Expr:
    """A code as the store keeps it, given the store's name for its system."""
    return (
        pl.when(family(system) == "icd9")
        .then(icd9_code(code, table))
        .when(family(system) == "icd10")
        .then(bare(code))
        .otherwise(code.str.strip_chars())
    )
