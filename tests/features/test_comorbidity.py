import polars as pl
import pytest

import phenoloom as ph
from phenoloom.features.comorbidity import categories, category_titles
from phenoloom.runtime.errors import Unsupported
from phenoloom.vocab.tables import icd_codes
from tests.extracts import written

# Where we differ from the R package icd, whose maps list each code of its time.
BARE_DIABETES = {"250", "E10", "E11", "E13"}  # we read these stems as uncomplicated
NOT_IN_ICD10CM = {"F204"}  # Quan's F20.x has it among the psychoses
NOT_IN_QUAN = ("C7A", "C7B")  # R's ranges sweep in these codes, which only ICD-10-CM has


@pytest.mark.parametrize(("family", "system"), [("icd9", "ICD9CM"), ("icd10", "ICD10CM")])
@pytest.mark.parametrize(("index", "name"), [("elixhauser", "elix"), ("charlson", "deyo")])
def test_every_code_against_the_r_package(shared, family, system, index, name):
    path = shared / f"reference/comorbidity/r_icd_crosscheck/{family}_map_quan_{name}.csv.gz"
    reference = pl.read_csv(path, infer_schema=False)
    known = set(icd_codes("diagnoses").filter(family=family)["code"]) | set(reference["code"])
    ours = categories(pl.DataFrame({"code": sorted(known), "system": system}))
    titles = reference["category"].unique(maintain_order=True)
    for title, column in zip(titles, category_titles(index), strict=True):
        mine, theirs = set(ours.filter(column)["code"]), set(reference.filter(category=title)["code"])
        assert all(code.startswith(NOT_IN_QUAN) for code in theirs - mine), title
        # The rest are newer than R's maps, such as N18.31, and lie under a parent that it does list.
        extra = mine - theirs - BARE_DIABETES - NOT_IN_ICD10CM
        assert all(any(code[:length] in theirs for length in range(3, 7)) for code in extra), title
        assert family == "icd10" or not extra


def test_scores_worked_out_by_hand(tmp_path, cli):
    codes = {
        "repeats": "F329 F329 F331",
        # Of diabetes and of cancer only the severe form counts: 2 + 6, and 1 for heart failure.
        "severe": "E119 E1122 C509 C787 I509",
        "icd9": "4280 585.6 042",  # 1 + 2 + 6
    }
    written(
        tmp_path / "in",
        patients="patient_id\nrepeats\nsevere\nicd9\nnothing\n",
        diagnoses="patient_id,code\n" + "".join(f"{who},{c}\n" for who in codes for c in codes[who].split()),
    )
    assert cli("comorbidity", tmp_path / "in", "-o", tmp_path / "out.csv").status == 0
    table = pl.read_csv(tmp_path / "out.csv").sort("patient_id")
    assert table.columns[:3] == ["patient_id", "elixhauser_count", "charlson_score"]
    assert table.width == 3 + 31 + 17
    assert table[:, :3].rows() == [("icd9", 3, 9), ("nothing", 0, 0), ("repeats", 1, 0), ("severe", 3, 9)]
    assert table["elixhauser_depression"].to_list() == [0, 0, 1, 0]


def test_a_procedure_with_a_diagnosis_digits_does_not_count():
    rows = {"patient_id": ["a"], "system": ["ICD9CM"]}
    tables = {"diagnoses": {**rows, "code": ["389.3"]}, "procedures": {**rows, "code": ["42.80"]}}
    assert ph.comorbidity({name: pl.DataFrame(each) for name, each in tables.items()})[0, 1] == 0


def test_zeros_are_not_given_for_records_that_are_mostly_snomed():
    rows = {"patient_id": ["a", "b", "c"], "code": ["84114007", "44054006", "K922"]}
    with pytest.raises(Unsupported, match="most patients here have none"):
        ph.comorbidity({"diagnoses": pl.DataFrame({**rows, "system": ["SNOMED", "SNOMED", "ICD10CM"]})})
