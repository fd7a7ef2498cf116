import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.runtime.errors import InputError
from phenoloom.vocab.codes import system_name
from phenoloom.vocab.settling import settle
from phenoloom.vocab.tables import icd_codes


def settled(codes, system=None, table="diagnoses"):
    systems = system if isinstance(system, list) else [system] * len(codes)
    found = settle(pl.DataFrame({"system": systems, "code": codes}), table, "dx.csv, column code")
    return found.select("settled_system", "settled_code").rows()


def full_codes(family):
    return icd_codes("diagnoses", "full").filter("full", family=family)["code"].to_list()


@pytest.mark.parametrize(
    ("text", "table", "name"),
    [
        ("9", "diagnoses", "ICD9CM"),
        ("10.0", "diagnoses", "ICD10CM"),
        ("10", "procedures", "ICD10PCS"),
        ("ICD9Proc", "procedures", "ICD9CM"),
        ("icd-10", "diagnoses", "ICD10"),
        ("http://hl7.org/fhir/sid/icd-10-cm", "diagnoses", "ICD10CM"),
        ("http://snomed.info/sct", "diagnoses", "SNOMED"),
        ("urn:oid:2.16.840.1.113883.6.103", "diagnoses", "ICD9CM"),
        ("CPT4", "procedures", "CPT"),
        (" Read v2 ", "diagnoses", "Read v2"),
        ("ICD", "diagnoses", None),
    ],
)
def test_system_names(text, table, name):
    assert system_name(text, table) == name


@pytest.mark.parametrize("system", [None, "ICD9CM"])
def test_undotted_codes_that_were_read_as_decimals(system):
    assert [code for _, code in settled(["4280.0", "311.0", "25000.0"], system)] == ["4280", "311", "25000"]
    assert [code for _, code in settled(["428.0", "401.0"], system)] == ["4280", "4010"]


def test_zeros_dots_case_and_padding():
    assert settled(["04280", "4280", "428.0", "4280 ", "4280.0", "i50.9"]) == [
        ("ICD9CM", "04280"),
        *[("ICD9CM", "4280")] * 4,
        ("ICD10CM", "I509"),
    ]


@pytest.mark.parametrize("system", [None, "ICD9CM"])
def test_lost_zeros_return_to_dotted_stems(system):
    assert [code for _, code in settled(["8", "38", "250.8", "8.45"], system)] == [
        "008",
        "038",
        "2508",
        "00845",
    ]


def test_a_procedure_has_two_digits_before_its_dot():
    assert settled(["38.93", "0.66", "02HV33Z", "93000"], table="procedures") == [
        ("ICD9CM", "3893"),
        ("ICD9CM", "0066"),
        ("ICD10PCS", "02HV33Z"),
        ("CPT", "93000"),
    ]


def test_undotted_zeros_return_only_where_a_spreadsheet_took_them():
    others = [code for code in full_codes("icd9") if code[0] in "45"][::20]
    assert settled(["389", "7054", *others], "ICD9CM")[:2] == [("ICD9CM", "0389"), ("ICD9CM", "07054")]
    assert settled(["389", "0389", *others], "ICD9CM")[0] == ("ICD9CM", "389")
    stems = sorted({code[:3] for code in others})
    assert settled(["389", *stems], "ICD9CM")[0] == ("ICD9CM", "389")


@pytest.mark.parametrize(("other", "system"), [("4280", "ICD9CM"), ("I509", "ICD10CM")])
def test_the_rest_of_the_column_settles_a_code_of_both_revisions(other, system):
    assert {found for found, _ in settled(["E8801", "V700", other])} == {system}


@pytest.mark.parametrize("others", [[], ["gout"], ["4280", "I509"]])
def test_a_code_that_nothing_settles_is_refused_by_name(others):
    with pytest.raises(InputError, match=r"dx.csv, column code: 'E8801', 'V700'.*--code-system"):
        settled(["E8801", "V700", *others])


def test_the_dot_or_a_declared_system_settles_it_too():
    assert settled(["E880.1", "E88.01"]) == [("ICD9CM", "E8801"), ("ICD10CM", "E8801")]
    assert settled(["V700", "V700"], ["9", "10"]) == [("ICD9CM", "V700"), ("ICD10CM", "V700")]
    assert settled(["V700", "V700"], ["9", None])[1] == ("ICD9CM", "V700")


@pytest.mark.parametrize("pattern", ["c{}", "{}", "dx_{}", "Q{:04}"])
def test_a_numbered_series_is_local_and_stays_as_typed(pattern):
    codes = [pattern.format(number) for number in range(1, 300)]
    assert settled(codes) == [("local", code) for code in codes]


def test_a_series_that_is_half_icd_by_chance_is_refused():
    with pytest.raises(InputError, match="only look like them"):
        settled([f"D{number:03}" for number in range(50)])


def test_snomed_is_known_by_its_shape():
    assert settled(["44054006", "10509002"]) == [("SNOMED", "44054006"), ("SNOMED", "10509002")]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.data(), st.sampled_from(["icd9", "icd10"]), st.booleans(), st.booleans())
def test_any_spelling_of_real_codes_gives_the_same_codes(data, family, lower, zeros_lost):
    pool = full_codes(family)
    picks = data.draw(st.lists(st.integers(0, len(pool) - 1), min_size=1, max_size=8))
    codes = ["4280" if family == "icd9" else "I509", *(pool[pick] for pick in picks)]

    def spelled(code):
        dot = 4 if family == "icd9" and code[0] == "E" else 3
        text = f"{code[:dot]}.{code[dot:]}".rstrip(".")
        return f" {(text.lower() if lower else text).lstrip('0' if zeros_lost else '')} "

    system = "ICD9CM" if family == "icd9" else "ICD10CM"
    assert settled([spelled(code) for code in codes]) == [(system, code) for code in codes]
