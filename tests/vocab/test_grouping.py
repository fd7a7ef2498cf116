import csv
import gzip
import json
from pathlib import Path

import polars as pl
import pytest

from phenoloom.features.variables import load_grouping
from phenoloom.records.schema import LABELS
from phenoloom.runtime.errors import InputError
from phenoloom.vocab.grouping import Grouping


def variables(grouping, system, codes, table="diagnoses", labels=None):
    frame = pl.DataFrame({"code": list(codes)}).with_columns(system=pl.lit(system, pl.String))
    return grouping.variables(table, frame, labels)


def found(grouping, system, *codes, table="diagnoses"):
    return sorted(variables(grouping, system, codes, table).select("code", "variable", "match").rows())


def reference(lines):
    rows = ([cell.strip("' ") for cell in row[:2]] for row in csv.reader(lines))
    return {row[0]: f"ccs:{row[1]}" for row in rows if len(row) == 2 and row[0] and row[1].isdigit()}


def test_ccs_is_ahrqs_for_every_icd9_code(shared):
    expected = reference((shared / "reference/ccs/dxref_2015.csv").read_text(encoding="latin-1").splitlines())
    assert len(expected) > 15_000
    assert dict(variables(Grouping("ccs"), "ICD9CM", expected).select("code", "variable").rows()) == expected


def test_ccs_is_ahrqs_for_every_icd10_code(shared):
    with gzip.open(shared / "reference/ccs/ccs_dx_icd10cm_2019_1.csv.gz", "rt", encoding="latin-1") as lines:
        expected = reference(lines)
    assert len(expected) > 70_000
    assert dict(variables(Grouping("ccs"), "ICD10CM", expected).select("code", "variable").rows()) == expected


def test_a_stem_is_grouped_by_its_children():
    assert found(Grouping("ccs"), "ICD9CM", "038", "250", "2508", "428") == [
        ("038", "ccs:2", "stem"),
        ("250", "ccs:49", "ambiguous"),
        ("2508", "ccs:50", "stem"),
        ("428", "ccs:108", "stem"),
    ]
    assert found(Grouping("ccs"), "ICD10", "E11", "I25", "I64") == [
        ("E11", "ccs:49", "ambiguous"),
        ("I25", "ccs:101", "ambiguous"),
        ("I64", "ccs:109", "exact"),
    ]


def test_a_code_newer_than_the_table_takes_its_parents_group_or_stands_alone():
    assert found(Grouping("ccs"), "ICD10CM", "N1831", "U071") == [
        ("N1831", "ccs:158", "parent"),
        ("U071", "icd10:U071", "own"),
    ]


@pytest.mark.parametrize(
    ("icd9", "icd10", "variable", "label"),
    [
        ("4280", "I509", "ccsr:CIR019", "Heart failure"),
        ("25000", "E119", "ccsr:END002", "Diabetes mellitus without complication"),
        ("73300", "M810", "ccsr:MUS013", "Osteoporosis"),
    ],
)
def test_ccsr_joins_the_two_revisions(icd9, icd10, variable, label):
    for system, code in (("ICD9CM", icd9), ("ICD10CM", icd10)):
        assert variables(Grouping("ccsr"), system, [code]).select("variable", "label").rows() == [
            (variable, label)
        ]


def test_codes_without_a_group_are_variables_with_their_names():
    labels = pl.DataFrame([("diagnoses", "SNOMED", "44054006", "Diabetes")], schema=LABELS, orient="row")

    def named(system, code, table="diagnoses", grouping="ccs"):
        return variables(Grouping(grouping), system, [code], table, labels).select("variable", "label").row(0)

    assert named("SNOMED", "44054006") == ("snomed:44054006", "Diabetes")
    assert named("local", "x1") == ("local:x1", "x1")
    assert named("ICD10CM", "I509", grouping="none") == ("icd10:I509", "Heart failure, unspecified")
    assert named("ICD9CM", "3893", "procedures")[0] == "icd9proc:3893"
    assert named(None, "<b>血糖</b>", "labs") == ("lab:<b>血糖</b>", "<b>血糖</b>")
    assert named(None, "Metformin 500 MG Oral Tablet", "medications") == ("drug:metformin", "metformin")


def test_no_codes_give_no_variables():
    empty = pl.DataFrame(schema={"system": pl.String, "code": pl.String})
    for table in ("diagnoses", "procedures", "medications", "labs"):
        assert Grouping("ccs").variables(table, empty).is_empty()


def test_a_users_grouping_survives_saving():
    file = pl.DataFrame(
        {
            "Code": ["E11.2", "E11.2", "N18", "I50.1", "I50.9", "x1", "Metformin"],
            "Group": ["diabetes", "kidney", "kidney", "heart", "heart", "heart", "biguanides"],
        }
    )
    grouping = Grouping.from_json(json.loads(json.dumps(Grouping.from_frame(file, Path("g.csv")).to_json())))
    assert found(grouping, "ICD10CM", "E1122", "N18", "I50", "J45") == [
        ("E1122", "group:diabetes", "parent"),
        ("E1122", "group:kidney", "parent"),
        ("I50", "group:heart", "stem"),
        ("J45", "icd10:J45", "own"),
        ("N18", "group:kidney", "exact"),
    ]
    assert found(grouping, "mine", "x1") == [("x1", "group:heart", "exact")]
    assert found(grouping, None, "metFORMIN 1 g", "aspirin", table="medications") == [
        ("aspirin", "drug:aspirin", "own"),
        ("metFORMIN 1 g", "group:biguanides", "exact"),
    ]


def test_drug_classes_alone_leave_diagnoses_to_ccs():
    grouping = Grouping.from_frame(
        pl.DataFrame({"drug": ["metformin"], "class": ["biguanides"]}), Path("g.csv")
    )
    assert found(grouping, "ICD9CM", "4280") == [("4280", "ccs:108", "exact")]


def test_phecodes_as_published(shared):
    path = shared / "reference/phecodes/phecode12.csv.gz"
    published = pl.read_csv(path, infer_schema=False).filter(flag="10")
    expected = {
        (icd.replace(".", "").upper(), f"phecode:{code}")
        for icd, code in published.select("ICD", "phecode").rows()
    }
    ours = variables(load_grouping(path), "ICD10CM", {code for code, _ in expected})
    assert set(ours.select("code", "variable").rows()) == expected
    assert ours.filter(variable="phecode:008")["label"][0] == "Intestinal infection"


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'ccsr'"):
        load_grouping("cssr")
    (tmp_path / "g.csv").write_text("code,x\nI50,1\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"g\.csv has no `group` column"):
        load_grouping(tmp_path / "g.csv")
