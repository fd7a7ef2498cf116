import polars as pl
import pytest

from phenoloom.vocab.units import conversion, harmonise


@pytest.mark.parametrize(
    ("test", "value", "unit", "expected", "target"),
    [
        ("Creatinine", 88.4, "µmol/L", 1.0, "mg/dL"),
        ("Creatinine [Mass/volume] in Serum or Plasma", 1.0, "mg/dl", 88.4, "umol/l"),
        ("2160-0", 88.4, "mcmol/L", 1.0, "MG/DL"),
        ("fasting_glucose", 5.55, "mmol/L", 100, "mg/dL"),
        ("HDL cholesterol", 1, "mmol/L", 38.67, "mg/dL"),
        ("BUN", 1, "mmol/L", 2.8, "mg/dL"),
        ("Calcium, Total", 5, "mEq/L", 10.02, "mg/dL"),
        ("Sodium", 140, "mEq/L", 140, "mmol/L"),
        ("Hemoglobin A1c", 53, "mmol/mol", 7.0, "%"),
        ("Hemoglobin", 140, "g/L", 14, "g/dL"),
        ("anything", 5, "ng/mL", 5, "ug/L"),
        ("WBC", 7, "K/uL", 7, "x10^9/L"),
        ("WBC", 7000, "cells/mm3", 7, "10*3/uL"),
        ("RBC", 4.5, "m/uL", 4.5, "10^12/L"),
        ("ALT", 1, "µkat/L", 60, "IU/L"),
        ("TSH", 2, "uIU/mL", 2, "mIU/L"),
        ("Temp", 98.6, "[degF]", 37, "Cel"),
        ("pCO2", 5.333, "kPa", 40, "mm Hg"),
        ("Weight", 154.3, "lbs", 70, "kg"),
        ("Pulse", 60, "bpm", 60, "/min"),
    ],
)
def test_textbook_conversions(test, value, unit, expected, target):
    factor, offset = conversion(test, unit, target)
    assert value * factor + offset == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("test", "unit", "target"),
    [
        ("Mystery", "mg/dL", "mmol/L"),
        ("Creatine kinase", "mg/dL", "umol/L"),
        ("Albumin/Creatinine", "mg/g", "mg/mmol"),
        ("Neutrophils", "%", "K/uL"),
        ("D-dimer", "ng/mL FEU", "ng/mL"),
    ],
)
def test_what_is_not_known_is_not_converted(test, unit, target):
    assert conversion(test, unit, target) is None


def test_each_test_gets_one_unit_and_nothing_is_averaged_across_units():
    tests = [
        ("50912", "mg/dL", 9),
        ("50912", "umol/L", 5),
        ("50912", None, 1),
        ("x", "mg/dL", 2),
        ("x", "mmol/L", 3),
        ("y", "U/L", 4),
        ("y", "IU/L", 1),
        ("y", None, 7),
    ]
    found = harmonise(
        pl.DataFrame(tests, schema=["code", "unit", "rows"], orient="row"), {"50912": "Creatinine"}
    )
    assert {row[:2]: (*row[2:4], round(row[4], 4)) for row in found.rows()} == {
        ("50912", "mg/dL"): ("50912", "mg/dL", 1),
        ("50912", "umol/L"): ("50912", "mg/dL", 0.0113),
        ("50912", None): ("50912 [no unit]", None, 1),
        ("x", "mmol/L"): ("x", "mmol/L", 1),
        ("x", "mg/dL"): ("x [mg/dL]", "mg/dL", 1),
        **{("y", unit): ("y", "U/L", 1) for unit in ("U/L", "IU/L", None)},
    }
