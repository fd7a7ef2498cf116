import gzip
import json
import re

import polars as pl
import pytest

from phenoloom.vocab.drugs import drug_name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("24 HR Metformin hydrochloride 500 MG Extended Release Oral Tablet", "metformin"),
        ("metformin500mg PO BID", "metformin"),
        ("MetFORMIN XR (Glucophage XR)", "metformin"),
        ("Metformin 1,000 mg by mouth daily", "metformin"),
        ("lisinopril 10", "lisinopril"),
        ("Vitamin B12 1000 mcg IM", "vitamin b12"),
        ("Vitamin B 12 5 MG/ML Injectable Solution", "vitamin b12"),
        ("Vitamin D 25 mcg", "vitamin d"),
        ("5-Fluorouracil 500mg/10mL IV", "5-fluorouracil"),
        ("0.9% Sodium Chloride (Mini Bag Plus)", "sodium chloride"),
        ("Magnesium Sulfate 2 g", "magnesium sulfate"),
        ("Morphine Sulfate", "morphine"),
        ("Amoxicillin 250 MG / Clavulanate 125 MG Oral Tablet", "amoxicillin/clavulanate"),
        ("{28 (Norethindrone 0.35 MG Oral Tablet) } Pack [Camila 28 Day]", "norethindrone"),
        ("Epinephrine 1:1000", "epinephrine"),
        ("Drug 12 10 mg tablet", "drug12"),
        ("drug_7", "drug_7"),
        ("860975", "860975"),
        ("Syringe", "syringe"),
        ("二甲双胍 500mg", "二甲双胍"),
    ],
)
def test_names(text, name):
    assert drug_name(text) == name
    assert drug_name(name) == name


def test_no_drug_of_the_sample_data_keeps_a_dose(shared):
    written = set(pl.read_csv(shared / "mimic4_demo/hosp/prescriptions.csv.gz", infer_schema=False)["drug"])
    written |= set(
        pl.read_csv(shared / "synthea_csv_small/medications.csv", infer_schema=False)["DESCRIPTION"]
    )
    for path in shared.glob("fhir_*/MedicationRequest*"):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            concepts = [json.loads(line).get("medicationCodeableConcept") for line in lines]
        written |= {concept["text"] for concept in concepts if concept}
    assert len(written) > 700
    with_digits = {name for name in map(drug_name, written) if re.search(r"\d|%|\b(mg|ml|mcg|meq)\b", name)}
    # What is left are names: vitamins, a vaccine, and the dextrose fluids D5 and D10.
    assert {
        name for name in with_digits if not re.search(r"vitamin [bd]\d|23-valent|\bd(5|10)", name)
    } == set()
