import base64
import gzip
import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.runtime.errors import InputError
from phenoloom.sources import fhir_json
from phenoloom.sources.fhir_resources import TABLE_OF, rows_of
from tests.extracts import cells, read_with, reasons

ICD10, SNOMED = "http://hl7.org/fhir/sid/icd-10-cm", "http://snomed.info/sct"
PATIENT = {"resourceType": "Patient", "id": "a", "gender": "female", "birthDate": "1950-03-04"}


def concept(code, system=ICD10):
    return {"coding": [{"system": system, "code": code}]}


def event(kind, **elements):
    return {"resourceType": kind, "subject": {"reference": "Patient/a"}, **elements}


def condition(code="I50.9", onset="2020-01-01", **elements):
    return event("Condition", code=concept(code), onsetDateTime=onset) | elements


def export(folder, *resources):
    (folder / "all.ndjson").write_text("".join(json.dumps(item) + "\n" for item in (PATIENT, *resources)))
    return folder


def resources_in(folder, kind):
    (path,) = folder.glob(f"{kind}.*")
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines()]


@pytest.mark.parametrize(
    ("name", "patients", "deaths", "conditions"),
    [("fhir_bulk_10", 13, 3, 555), ("fhir_pathling_9", 9, 4, 71)],
)
def test_the_sample_exports(shared, name, patients, deaths, conditions):
    records = read_with(shared / name)
    events = records.provenance.events
    assert (records.provenance.format, len(records)) == ("fhir", patients)
    assert (records.patients["death"].count(), events["diagnoses"]) == (deaths, conditions)
    assert not records.provenance.rejected
    for kind in ("Encounter", "Procedure", "MedicationRequest"):
        assert events[TABLE_OF[kind]] == len(resources_in(shared / name, kind))
    if name == "fhir_bulk_10":
        assert events["notes"] == 1215
        assert records.table("notes")["text"].str.contains("Chief Complaint").all()
    else:
        observations = resources_in(shared / name, "Observation")
        assert len(observations) == 1502
        assert events["labs"] == sum(len(each.get("component", [each])) for each in observations)
        assert records.table("labs").filter(code="8480-6")["value"].is_between(80, 220).all()


def test_partial_dates_are_kept_and_an_offset_leaves_the_wards_clock(tmp_path):
    onsets = ["2014", "2014-07", "2015-01-01T23:30:00-05:00"]
    records = read_with(export(tmp_path, *(condition(onset=onset) for onset in onsets)))
    assert cells(records, "diagnoses", "time") == [
        datetime(2014, 1, 1),
        datetime(2014, 7, 1),
        datetime(2015, 1, 1, 23, 30),
    ]


def test_voided_records_are_left_out_and_counted(tmp_path):
    states = ("confirmed", "entered-in-error", "refuted")
    records = read_with(export(tmp_path, *(condition(verificationStatus=concept(each)) for each in states)))
    assert cells(records, "diagnoses", "code") == ["I509"]
    assert reasons(records.provenance.rejected) == {f"voided record: {state}": 1 for state in states[1:]}


@pytest.mark.parametrize("system", [ICD10, "urn:oid:2.16.840.1.113883.6.90"])
def test_icd_is_read_before_snomed_and_words_where_there_is_no_code(tmp_path, system):
    both = {"coding": [{"system": SNOMED, "code": "84114007"}, {"system": system, "code": "I50.9"}]}
    records = read_with(
        export(tmp_path, condition() | {"code": both}, condition(onset="2021") | {"code": {"text": "Gout"}})
    )
    assert cells(records, "diagnoses", "system", "code") == [("ICD10CM", "I509"), ("local", "Gout")]


def test_a_resource_counts_once_as_it_was_last(tmp_path):
    def version(name, day, **elements):
        return condition(id=name, meta={"lastUpdated": f"2021-01-0{day}T00:00:00Z"}, **elements)

    voided = version("2", 2, verificationStatus=concept("refuted"))
    records = read_with(export(tmp_path, version("1", 1), version("1", 1), voided, version("2", 1)))
    assert records.provenance.events["diagnoses"] == 1
    assert sum(reasons(records.provenance.rejected).values()) == 3


def test_results(tmp_path):
    def result(test, **value):
        return {"code": concept(test, "http://loinc.org"), **value}

    parts = [result(test, valueQuantity={"value": value}) for test, value in (("sys", 120), ("dia", 80))]
    results = [
        result("trop", valueQuantity={"value": 0.01, "comparator": "<", "unit": "ng/mL"}),
        result("zero", valueQuantity={"value": 0}),
        result("culture", valueCodeableConcept={"text": "No growth"}),
        result("panel", component=parts),
    ]
    records = read_with(export(tmp_path, *(event("Observation", issued="2020", **each) for each in results)))
    assert sorted(cells(records, "labs", "code", "value", "comparator", "text")) == [
        ("culture", None, None, "No growth"),
        ("dia", 80, None, None),
        ("sys", 120, None, None),
        ("trop", 0.01, "<", None),
        ("zero", 0, None, None),
    ]


def test_a_drug_is_found_in_a_medication_that_comes_later(tmp_path):
    order = event("MedicationRequest", authoredOn="2020", medicationReference={"reference": "Medication/m"})
    drug = {"resourceType": "Medication", "id": "m", "code": {"text": "Metformin 500 MG"}}
    assert cells(read_with(export(tmp_path, order, drug)), "medications", "code") == ["Metformin 500 MG"]


def test_notes(tmp_path):
    def note(kind, content):
        attachment = {"contentType": kind, "data": base64.b64encode(content).decode()}
        return event("DocumentReference", date="2020", content=[{"attachment": attachment}])

    notes = note("text/html", b"<p>BP &lt; 90</p>"), note("text/plain; charset=latin-1", b"5 \xb5g")
    records = read_with(export(tmp_path, *notes, note("application/pdf", b"%PDF")))
    assert sorted(cells(records, "notes", "text")) == ["5 µg", "BP < 90\n"]
    assert reasons(records.provenance.rejected) == {"document holds no plain text or HTML of its own": 1}


@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8"), (2, "utf-8-sig"), (2, "utf-16")])
def test_bundles(tmp_path, indent, encoding):
    for name, code in (("a", "I50.9"), ("b", "E11.9")):
        entries = [
            {"resource": condition(code, subject={"reference": "urn:uuid:1"})},
            {"fullUrl": "urn:uuid:1", "resource": PATIENT | {"id": name}},
        ]
        bundle = json.dumps({"resourceType": "Bundle", "entry": entries}, indent=indent)
        (tmp_path / f"{name}.json").write_text(bundle, encoding=encoding)
    assert cells(read_with(tmp_path), "diagnoses", "patient_id", "code") == [("a", "I509"), ("b", "E119")]


def test_no_patient_gets_anothers_events(tmp_path):
    other = PATIENT | {"id": "b", "identifier": [{"system": "mrn", "value": "7"}]}
    subjects = [
        "Group/a",
        "Patient/nobody",
        "Patient?identifier=mrn|7",
        "https://x/fhir/Patient/a/_history/2",
    ]
    folder = export(tmp_path, other, *(condition(subject={"reference": subject}) for subject in subjects))
    records = read_with(folder, max_rejected=0.5)
    assert cells(records, "diagnoses", "patient_id") == ["a", "b"]
    assert sum(reasons(records.provenance.rejected).values()) == 2


def test_two_servers_patients_with_one_id_are_refused(tmp_path):
    with pytest.raises(InputError, match="different birth dates have one id"):
        read_with(export(tmp_path, PATIENT | {"birthDate": "1980-01-01"}))


GOOD = json.dumps(PATIENT).encode() + b"\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ndjson", GOOD + b"\n" + GOOD[:30], "a.ndjson, line 3 is not valid JSON"),
        ("a.ndjson", GOOD[:30] + b"\n" + GOOD, "a.ndjson, line 1 is not valid JSON"),
        ("a.json", b'{\n"resourceType": "Bundle",\n"entry": [,]}', "line 3"),
        ("a.json", b"[" * 10_000, "limit of 200 levels"),
        ("a.ndjson", GOOD + b'{"a": "' + b"x" * 3_000_000 + b'"}', "limit of 2,000,000 characters"),
        ("a.json", b"[\n" + b"1,\n" * 1_000_000, "limit of 2,000,000 characters"),
        ("a.ndjson.gz", gzip.compress(GOOD * 500)[:-30], "truncated"),
        ("a.ndjson", bytes(range(256)) * 4, "a.ndjson"),
    ],
    ids=["cut short", "first line", "bundle", "deep", "long line", "long bundle", "gzip", "binary"],
)
def test_broken_or_outsized_json_exits_2(tmp_path, cli, monkeypatch, name, content, message):
    monkeypatch.setattr(fhir_json, "JSON_CHARACTERS", 2_000_000)
    (tmp_path / name).write_bytes(content)
    run = cli("inspect", tmp_path, "--quiet")
    assert run.status == 2
    assert message in run.err


ELEMENTS = st.sampled_from(
    "code coding system text subject reference identifier status verificationStatus valueQuantity value "
    "component referenceRange low content attachment data contentType context encounter class type extension "
    "url medicationReference contained id onsetPeriod start period".split()
)
SHAPES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "x", "Patient/a", "#x", "?"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ELEMENTS, inner, max_size=4),
    max_leaves=8,
)


@given(st.dictionaries(ELEMENTS, SHAPES, min_size=4, max_size=10))
def test_json_of_any_shape_gives_rows_of_text(resource):
    for kind in TABLE_OF:
        for row in rows_of(fhir_json.Entry(resource, 1), kind):
            assert all(cell is None or type(cell) is str for cell in row.values())
