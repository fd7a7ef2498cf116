from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.runtime.errors import InputError
from phenoloom.sources.side_table import read_side_table
from phenoloom.vocab.code_rules import KINDS
from phenoloom.vocab.code_sets import parse_code_set
from phenoloom.vocab.grouping import Grouping

CODES = {
    "diagnoses": {
        "ICD9CM": "0389 290 2900 294 29410 2948 3310 33182 3893 41401 4280 73300 V4581",
        "ICD10CM": "F0150 F03 F0390 F04 F329 G309 G3109 G311 I2510 I509 M810 Z951",
        "ICD10": "F001",
        "SNOMED": "44054006",
        "mine": "x1 X10 4280x",
    },
    "procedures": {"ICD9CM": "3893", "ICD10PCS": "021009W 02HV33Z", "CPT": "93000 99213", "mine": "x1"},
    "medications": {
        None: "24 HR Metformin hydrochloride 500 MG|sitagliptin / metformin|Insulin Glargine|Nystatin"
    },
    "labs": {None: "Creatinine|Creatinine [mg/24hr]|Calcium, Total"},
    "terms": {None: "memory loss|fever"},
}


def read_file(path):
    return path.read_text(encoding="utf-8") if path.suffix == ".txt" else read_side_table(path)


def matched(text):
    code_set, found = parse_code_set(str(text), read_file), []
    for table in code_set.tables:
        rows = [
            (system, code)
            for system, codes in CODES[table].items()
            for code in codes.split(" " if system else "|")
        ]
        codes = pl.DataFrame(rows, schema={"system": pl.String, "code": pl.String}, orient="row")
        found += codes.filter(code_set.matches(table, codes))["code"].to_list()
    return found


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("icd10:F01-F03,G30", "F0150 F03 F0390 G309"),
        ("ICD10CM: f01 - f03; g30.-", "F0150 F03 F0390 G309"),
        ("icd9:331.0", "3310"),
        ("icd9:290.x 294.1x icd10:I5*", "290 2900 29410 I509"),
        ("icd9:294.1-294.8", "29410 2948"),
        ("icd9:038,icd10:Z95.1", "0389 Z951"),
        ("ccs:206", "73300 M810"),
        ("ccs:101-108", "41401 4280 V4581 I2510 I509 Z951"),
        ("ccsr:cir019", "4280 I509"),
        ("@dementia", "290 2900 29410 3310 33182 F0150 F03 F0390 G309 G3109 F001"),
        ("@cvd", "41401 V4581 I2510 Z951"),
        ("@elixhauser_depression @charlson_congestive_heart_failure", "4280 F329 I509"),
        ("snomed:44054006", "44054006"),
        ("local:X1", "x1"),
        ("local:x1*", "x1 X10"),
        ("local:4280*", "4280x"),
        ("icd10pcs:0210 cpt:99201-99215", "021009W 99213"),
        ("procedure:x1", "x1"),
    ],
)
def test_codes_ranges_children_and_groups(text, codes):
    assert matched(text) == codes.split()


def test_the_same_digits_in_another_table_are_kept_apart():
    assert parse_code_set("icd9:389.3").tables == ("diagnoses",)
    assert parse_code_set("icd9proc:38.93").tables == ("procedures",)
    assert matched("icd9:389.3") == matched("icd9proc:38.93") == ["3893"]


def test_names():
    assert matched("drug:Metformin") == ["24 HR Metformin hydrochloride 500 MG", "sitagliptin / metformin"]
    assert matched("drug:insulin glargine,statin") == ["Insulin Glargine"]
    assert matched('lab:creatinine,"calcium, total"') == CODES["labs"][None].split("|")
    assert matched("term:Memory loss") == ["memory loss"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@dementa", "Did you mean '@dementia'"),
        ("dementia", "Did you mean '@dementia'"),
        ("I50", "what kind of code 'I50'"),
        ("icd11:8A20", "unknown kind"),
        ("icd9:F01", "no icd9 code"),
        ("icd9:38", "no icd9 code"),
        ("icd10:428.0", "no icd10 code"),
        ("icd10:F03-F01", "backwards"),
        ("ccs:999", "no CCS group"),
        ("ccsr:CIR999", "no CCSR group"),
        ("ccs:", "no code after it"),
        ("", "empty"),
        ('lab:"a', "never closed"),
        ("codes/missing.csv", "no file that exists"),
    ],
)
def test_a_malformed_set_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        matched(text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", "# heart failure\nicd9:428  # and its children\nicd10:I50\n"),
        ("bare.txt", "428.0\r\nI50\r\n"),
        ("table.csv", "Code System,Code,Description\nICD-9,428.x,Heart failure\n10,I50-I51,Heart failure\n"),
        ("undeclared.csv", "code\n428.0\nI50.9\n"),
        ("headless.csv", "428\nI50\n"),
        ("kinds.csv", "code\nicd9:428\nccsr:CIR019\n"),
    ],
)
def test_files(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert matched(tmp_path / name) == ["4280", "I509"]
    assert str(tmp_path) not in parse_code_set(str(tmp_path / name), read_file).description


def test_a_fault_in_a_file_names_the_file(tmp_path):
    (tmp_path / "set.csv").write_text("system,code\nICD10,heart\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"set\.csv: .*no icd10 code"):
        matched(tmp_path / "set.csv")


PIECES = [
    *(f"{kind}:" for kind in KINDS),
    *'@ @cvd , ; - . x * " \n : / \0 F01 428 206 CIR019 0 ٣ ß'.split(" "),
    " ",
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.one_of(st.lists(st.sampled_from(PIECES), max_size=7).map("".join), st.text(max_size=20)))
def test_any_text_gives_a_set_or_a_clear_refusal(text):
    try:
        assert isinstance(matched(text), list)
    except InputError as refusal:
        assert "code set" in str(refusal)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.from_regex(r"[FG][0-3][0-9][0-9]?", fullmatch=True), min_size=2, max_size=2).map(sorted))
def test_a_range_is_its_codes_and_their_children(ends):
    first, last = ends
    codes = CODES["diagnoses"]["ICD10CM"].split() + CODES["diagnoses"]["ICD10"].split()
    expected = [code for code in codes if first <= code <= last or (code.startswith(last) and first <= code)]
    assert matched(f"icd10:{first}-{last}") == expected


CELLS = st.none() | st.sampled_from(
    [
        *'428 428.0 38 I50 i50.9 V70 E880.1 I50-I51 428.x x1 @cvd ccs:1 ICD9 10 drug cpt lab " , . * 血糖'.split(),
        " ",
    ]
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=4))
def test_any_table_gives_a_set_and_a_grouping_or_a_clear_refusal(rows):
    table = pl.DataFrame(rows, dict.fromkeys(("code", "system", "group"), pl.String), orient="row")
    codes = pl.DataFrame({"system": ["ICD9CM", "local"], "code": ["4280", "x1"]})
    with suppress(InputError):
        assert len(parse_code_set(__file__, lambda _: table).matches("diagnoses", codes)) == 2
    with suppress(InputError):
        variables = Grouping.from_frame(table, Path("g.csv")).variables("diagnoses", codes)
        assert set(variables.drop_nulls()["code"]) == {"4280", "x1"}


def test_a_set_past_the_limit_is_refused():
    with pytest.raises(InputError, match="over 100,000 items"):
        parse_code_set("icd9:" + "428," * 100_001)
