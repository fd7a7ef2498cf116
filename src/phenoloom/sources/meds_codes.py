"""What a MEDS code records. MEDS fixes only birth and death; the rest follows its usual ETLs."""

import re
from typing import NamedTuple

from phenoloom.vocab.codes import system_name


class Meaning(NamedTuple):
    """`kind` is a plain table, a fact about the patient, `start` or `end` of a visit, `unread` or `unknown`."""

    kind: str
    name: str | None = None
    system: str | None = None
    unit: str | None = None
    omitted: str | None = None  # why its rows are left out


_FACTS = {"MEDS_BIRTH": "birth", "MEDS_DEATH": "death", "BIRTH": "birth", "DEATH": "death"}
_FACTS |= {"GENDER": "sex", "SEX": "sex", "RACE": "race"}
_VISIT_MARKS = {
    "HOSPITAL_ADMISSION": ("start", "inpatient"),
    "ADMISSION": ("start", "inpatient"),
    "HOSPITAL_DISCHARGE": ("end", "inpatient"),
    "DISCHARGE": ("end", "inpatient"),
    "ICU_ADMISSION": ("start", "icu"),
    "ICU_DISCHARGE": ("end", "icu"),
    "ED_REGISTRATION": ("start", "emergency"),
    "ED_OUT": ("end", "emergency"),
}
_VISIT_KINDS = {"IP": "inpatient", "ERIP": "inpatient", "ER": "emergency", "OP": "outpatient"}
_TABLES = {
    head: table
    for table, heads in {
        "diagnoses": "DIAGNOSIS DIAGNOSES DIAG DX CONDITION",
        "procedures": "PROCEDURE PROCEDURES PROC",
        "labs": "LAB LABS LOINC MEASUREMENT VITAL VITALS",
        "medications": "MEDICATION MEDICATIONS MED DRUG RX INFUSION_START RXNORM NDC ATC",
        "notes": "NOTE NOTES",
        "terms": "TERM",
        "unread": "TRANSFER_TO DRG INFUSION_END ETHNICITY TIMELINE",
    }.items()
    for head in heads.split()
}
# Codes that start with their vocabulary, as those made from OMOP do: ICD10CM/I50.9.
_VOCABULARIES = {
    "procedures": r"ICD9PROC|ICD10PCS|CPT4?|HCPCS",
    "diagnoses": r"ICD|ICD-?(9|10)(-?CM|GM)?|SNOMED(CT)?",
}
# How the first MEDS datasets wrote birth and death.
_OLD_FACTS = {"SNOMED/184099003": "birth", "SNOMED/419620001": "death"}
# In a record of administration, the states that say the dose was not given.
_NOT_GIVEN = re.compile(r"Not |Hold |Held|Refused|Stopped|Removed$")


def meaning_of(code: str, parents: list[str | None] | None = None) -> Meaning:
    """`parents` are the code's equivalents in public vocabularies, from the dataset's metadata."""
    if code in _OLD_FACTS:
        return Meaning(_OLD_FACTS[code])
    head, *rest = code.split("//") if "//" in code else code.split("/", 1)
    meaning = _by_head(head.upper(), rest) or Meaning("unknown", code)
    if meaning.kind == "unknown" or (meaning.kind == "diagnoses" and meaning.system is None):
        equivalents = [meaning_of(parent) for parent in parents or () if parent]
        if len(equivalents) == 1 and equivalents[0].kind in ("diagnoses", "procedures"):
            return equivalents[0]
    return meaning


def _by_head(head: str, rest: list[str]) -> Meaning | None:
    first = rest[0] if rest else None
    if head in ("DEMOGRAPHIC", "DEMOGRAPHICS") and first and first.upper() in _FACTS:
        return _by_head(first.upper(), rest[1:])
    if head in _FACTS:
        return Meaning(_FACTS[head], first)
    if head in _VISIT_MARKS:
        return Meaning(*_VISIT_MARKS[head])
    if head == "VISIT":
        return Meaning("start", _VISIT_KINDS.get(first or "", first))
    table = _TABLES.get(head)
    if table in ("notes", "unread"):
        return Meaning(table)
    if first is None:
        return None
    if table in ("diagnoses", "procedures"):
        return _coded(table, rest)
    if table == "labs":
        if len(rest) > 1 and first.upper() == "LOINC":
            first, *_ = rest = rest[1:]
        unit = rest[1] if len(rest) == 2 and rest[1] != "UNK" else None
        return Meaning(table, first if len(rest) <= 2 else "//".join(rest), unit=unit)
    if table == "medications":
        return _drug(rest)
    if table == "terms":
        return Meaning(table, "//".join(rest))
    listed = (table for table, pattern in _VOCABULARIES.items() if re.fullmatch(pattern, head))
    return next((_coded(table, [head, *rest]) for table in listed), None)


def _coded(table: str, parts: list[str]) -> Meaning:
    """Such as ICD//9//4280, ICD10CM//I509, ICD10CM/I50.9, START//224275 or I509."""
    if len(parts) == 1 and re.match(r"(ICD|SNOMED|CPT|HCPCS)[\w-]*/", parts[0]):
        parts = parts[0].split("/", 1)
    if parts[0] == "END":
        return Meaning("unread")
    named = "local" if parts[0] == "START" else "".join(parts[-2:-1])
    return Meaning(table, parts[-1], system_name(named, table))


def _drug(parts: list[str]) -> Meaning:
    """Such as START//Heparin, Heparin//Administered or Heparin."""
    if len(parts) > 1 and parts[0] in ("STOP", "END"):
        return Meaning("unread")
    if len(parts) > 1 and parts[0].upper() in ("START", "RXNORM", "NDC", "ATC"):
        return Meaning("medications", "//".join(parts[1:]))
    withheld = len(parts) > 1 and _NOT_GIVEN.match(parts[-1])
    return Meaning("medications", parts[0], omitted="dose was not given" if withheld else None)
