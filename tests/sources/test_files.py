"""A file as people save it reads like a clean one, and a broken one gets a message."""

import gzip
import io
import re
import tarfile
import zipfile
from datetime import datetime

import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import workers
from phenoloom.sources import limits, plain, tables
from phenoloom.sources.side_table import read_side_table, read_side_text
from tests.extracts import cells, read_with, reasons, written

HEADER = "patient_id,date,test,value,unit\n"
ROWS = [
    '1,2020-01-13,"urea, serum",1.25,µmol/L\n',
    "2,2020-02-04,base excess,-3.5,\n",
    "3,2020-03-25,k,1234.5,\n",
]
CLEAN = HEADER + "".join(ROWS)
FRAME = pl.read_csv(io.StringIO(CLEAN), try_parse_dates=True)
SAVED = {
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": FRAME.write_csv(separator="\t").encode("utf-16"),
    "continental": FRAME.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y").encode(),
    "american": CLEAN.replace("2020-01-13", "1/13/2020").replace("1234.5", '"1,234.5"').encode(),
    "typographic minus": CLEAN.replace("-3.5", "−3.5").encode(),
    "title rows": ("Lab export,,,,\ndate,2024-01-01\n\n" + CLEAN).encode(),
    "empty rows": (HEADER + "\n  \n".join(ROWS) + ",,,,\n\n").encode(),
    "totals and a second header": (CLEAN + HEADER + "Total,,,1232.25,").encode(),
    "header in words": CLEAN.replace(HEADER, "Patient ID , DATE,Test,Value,Unit\n").encode(),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  ", ", ").encode(),
    "spare separators": (HEADER + "".join(ROWS).replace("\n", ",\n")).encode(),
    "spare separators in the header": (HEADER.replace("\n", ",,\n") + "".join(ROWS)).encode(),
    "rows and columns reversed": FRAME.reverse()[:, ::-1].write_csv(quote_style="always").encode(),
}


@pytest.fixture(scope="module")
def clean():
    return read_with({"labs": FRAME}).provenance.fingerprint


@pytest.mark.parametrize("way", SAVED)
def test_text_reads_the_same_however_it_was_saved(tmp_path, clean, way):
    assert read_with(written(tmp_path, labs=SAVED[way])).provenance.fingerprint == clean


def workbook(folder):
    with xlsxwriter.Workbook(folder / "extract.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Exported on Monday")
        FRAME.write_excel(book, "Labs", position="B3")


def zipped(folder):
    with zipfile.ZipFile(folder / "extract.zip", "w") as archive:
        archive.writestr("extract/LABS.CSV", CLEAN)
        archive.writestr("__MACOSX/extract/._labs.csv", b"\0\5")


def tarred(folder):
    with tarfile.open(folder / "extract.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("./extract/labs.csv")
        member.size = len(CLEAN.encode())
        archive.addfile(member, io.BytesIO(CLEAN.encode()))


FORMATS = {
    "gzip": lambda folder: (folder / "labs.csv.gz").write_bytes(gzip.compress(CLEAN.encode())),
    "parquet": lambda folder: FRAME.write_parquet(folder / "labs.parquet"),
    "excel": workbook,
    "stata": lambda folder: pyreadstat.write_dta(FRAME, folder / "labs.dta"),
    "spss": lambda folder: pyreadstat.write_sav(FRAME, folder / "labs.sav"),
    "sas": lambda folder: pyreadstat.write_xport(FRAME, folder / "labs.xpt"),
    "zip": zipped,
    "tar": tarred,
    "numbered parts": lambda folder: written(
        folder, **{f"labs_{n}": HEADER + row for n, row in enumerate(ROWS)}
    ),
    "a folder of parts": lambda folder: written(
        folder / "labs", a=HEADER + ROWS[0], b=HEADER + ROWS[1] + ROWS[2]
    ),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_records_and_is_left_unchanged(tmp_path, clean, kind):
    folder = tmp_path / "données [2] 级"
    folder.mkdir()
    FORMATS[kind](folder)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert read_with(folder).provenance.fingerprint == clean
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_single_file_is_known_by_its_columns(tmp_path, clean):
    assert read_with(written(tmp_path, export=CLEAN) / "export.csv").provenance.fingerprint == clean


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_encoding_is_found_where_the_first_accent_lies_far_down(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(limits, "LINE_BYTES", 50_000)
    text = HEADER + ROWS[1] * 5_000 + ROWS[0]
    units = cells(read_with(written(tmp_path, labs=text.encode(encoding))), "labs", "unit")
    assert units == ["µmol/L", *[None] * 5_000]


def test_another_encoding_can_be_named(tmp_path):
    written(tmp_path, labs=(HEADER + "1,2020-01-01,глюкоза,5,").encode("cp1251"))
    assert cells(read_with(tmp_path, encoding="cp1251"), "labs", "code") == ["глюкоза"]


def test_a_note_keeps_its_lines_and_quotes(tmp_path):
    note = 'Na,K,Cl\r\n140,4,100\n\n"Well", she said. 5\'4" tall.\n'
    pl.DataFrame({"patient_id": 1, "date": "2020-01-01", "text": [note]}).write_csv(tmp_path / "notes.csv")
    assert cells(read_with(tmp_path), "notes", "text") == [note]


def test_a_rejected_row_among_many_small_files_is_traced_to_its_own(tmp_path):
    written(tmp_path / "labs", a=HEADER + ROWS[1], b=HEADER, c=HEADER + ROWS[2] + "\n4,never,k,1,\n")
    with pytest.raises(InputError, match=r"labs/c.csv, row 4, column date \('never'\)"):
        read_with(tmp_path)


def test_a_file_that_is_not_read_is_noticed_and_a_result_beside_the_data_is_ignored(tmp_path):
    written(tmp_path, labs=CLEAN, labs_old=CLEAN)
    written(tmp_path / "out" / "patients", scores="patient_id\n9")
    (tmp_path / "out" / "summary.json").touch()
    records = read_with(tmp_path)
    assert len(records) == 3
    assert "not read" in " ".join(reasons(records.provenance.noticed))


BROKEN = {
    "truncated gzip": ("labs.csv.gz", gzip.compress((HEADER + ROWS[1] * 99).encode())[:-20], "truncated"),
    "binary": ("labs.csv", bytes(range(256)) * 40, "not text"),
    "workbook named csv": ("labs.csv", b"PK\3\4\x14\0\6\0", "not text"),
    "empty": ("labs.csv", b"", "is empty"),
    "only a header": ("labs.csv", HEADER.strip().encode(), "no patients"),
    "missing column": ("labs.csv", b"patient_id,date,tests\n1,2020-01-01,k", "no column 'test'.*'tests'"),
    "column twice": ("labs.csv", b"patient_id,date,test,test\n", "'test' twice"),
    "open quote": (
        "labs.csv",
        (HEADER + '1,2020-01-01,k,1,"x\n' + ROWS[1] * 3).encode(),
        "row 2.*never closed",
    ),
    "two open quotes": (
        "labs.csv",
        (HEADER + '1,2020-01-01,"k,1,\n' + ROWS[1] + '1,2020-01-01,"na,1,\n').encode(),
        "row 2.*never closed",
    ),
    "parquet": ("labs.parquet", b"PAR1 and no more", "cannot be read as Parquet"),
    "excel": ("labs.xlsx", b"text", "not a workbook"),
    "stata": ("labs.dta", b"text", "cannot be read as SAS, Stata"),
    "zip": ("labs.zip", b"PK\3\4", "cannot be unpacked"),
    "unknown layout": ("results.csv", b"mrn,result\n1,2", "phenoloom init"),
    "long header": ("labs.csv", b"x" * (limits.LINE_BYTES + 1), "longer than the limit"),
    "long row": (
        "labs.csv",
        (HEADER + ROWS[1] * 99 + "x" * 3 * limits.LINE_BYTES).encode(),
        "longer than the limit",
    ),
    "long code": (
        "labs.csv",
        (HEADER + "1,2020-01-01," + "x" * 2001 + ",1,").encode(),
        "row 2.*limit of 2,000",
    ),
    "long note": (
        "notes.csv",
        b"patient_id,date,text\n1,2020-01-01," + b"x" * 1_000_001,
        "limit of 1,000,000",
    ),
    "many columns": ("labs.csv", HEADER.strip().encode() + b",x" * limits.COLUMNS, "20,000 columns"),
    "long mapping": ("dataset.toml", b"#" * (limits.MAPPING_BYTES + 1), "limit of 1 MB"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_refused_by_name(tmp_path, cli, fault):
    name, content, message = BROKEN[fault]
    (tmp_path / name).write_bytes(content)
    run = cli("convert", tmp_path, "-o", tmp_path / "out", "--quiet")
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert re.search(message, run.err)
    assert name in run.err
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(name, content)]


def test_expansion_and_distinct_codes_have_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    monkeypatch.setattr(limits, "DISTINCT_CODES", 2)
    same = HEADER + ROWS[1] * 50_000
    with zipfile.ZipFile(tmp_path / "extract.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labs.csv", same)
    (tmp_path / "labs.csv.gz").write_bytes(gzip.compress(same.encode()))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="200 times its size"):
            read_with(path)
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 1)
    zipped(tmp_path)
    with pytest.raises(InputError, match="limit of 1 files"):
        read_with(tmp_path / "extract.zip")
    with pytest.raises(InputError, match="limit of 2 distinct codes"):
        read_with({"labs": FRAME})


def test_two_copies_of_a_table_or_two_sites_are_not_mixed(tmp_path):
    FORMATS["gzip"](written(tmp_path / "copies", labs=CLEAN))
    for site in "ab":
        written(tmp_path / "sites" / site, labs=CLEAN)
    for folder in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"Both .* could be the table labs"):
            read_with(folder)


def test_a_side_table_reads_as_people_save_it(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(
        "Labels\n\nPatient ID;Date;Label;Rate;Site\n007;31.01.2020;yes;0,5; a \n", encoding="utf-16"
    )
    table = read_side_table(path, "patient_id", dates=["date"], flags=["label"], numbers=["rate"])
    assert table.to_dicts() == [
        {"patient_id": "007", "date": datetime(2020, 1, 31), "label": True, "rate": 0.5, "Site": "a"}
    ]
    assert read_side_text(path).startswith("Labels\n\n")
    with pytest.raises(InputError, match="column site, row 4: 'a' is not a number"):
        read_side_table(path, "patient_id", numbers=["site"])


def test_a_cell_past_the_header_is_not_taken_for_a_spare_separator(tmp_path):
    rows = ROWS[1].replace("\n", ",\n") * 3 + "3,2020-03-25,k,4,5,mmol/L\n"
    provenance = read_with(written(tmp_path, labs=HEADER + rows), max_rejected=1).provenance
    assert (provenance.events["labs"], sum(reasons(provenance.rejected).values())) == (3, 1)


def test_a_file_of_many_batches_keeps_its_rows_and_their_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    monkeypatch.setattr(tables, "BATCH_ROWS", 10)
    written(tmp_path, labs=HEADER + ROWS[1] * 150 + "1,2\n" + ROWS[2] * 50)
    with workers(2):
        assert read_with(tmp_path).provenance.events["labs"] == 200
        with pytest.raises(InputError, match="row 152"):
            read_with(tmp_path, max_rejected=0)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_cell_that_spans_lines_is_whole_wherever_a_block_ends(tmp_path, monkeypatch, end):
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    for before in (0, 2, 3, 7):
        notes = [*(f"note {n}" for n in range(before)), "Fever, cough.\nBetter.\n\nHome", "last"]
        rows = [f'1,2020-01-{day:02},"{note}"' for day, note in enumerate(notes, 1)]
        written(tmp_path, notes=end.join(["patient_id,date,text", "", *rows, "1,2", *rows[:-2]]))
        records = read_with(tmp_path, max_rejected=1)
        assert sorted(cells(records, "notes", "text")) == sorted(notes + notes[:-2])
        with pytest.raises(
            InputError, match=rf"cells than the header: 1, first at notes.csv, row {before + 5}\."
        ):
            read_with(tmp_path, max_rejected=0)


@pytest.mark.parametrize(
    ("cell", "system", "codes"),
    [
        ("I10;E11.9", "", ["E119", "I10"]),
        ("G30.1† F00.1*", "ICD10", ["F001", "G301"]),
        ("['I10', 'S72.001A']", "ICD10CM", ["I10", "S72001A"]),
        ("{E11.9}", "", ["E119"]),
        ("428.0, V45.81 | E880.9", "", ["4280", "E8809", "V4581"]),
        ("250,401", "ICD9CM", ["250", "401"]),
        ("44054006|38341003", "SNOMED", ["38341003", "44054006"]),
        ("314,529,007", "", ["314,529,007"]),
        ("A10;B20", "ward", ["A10;B20"]),
        ("fever; cough", "", ["fever; cough"]),
    ],
)
def test_a_list_of_codes_in_one_cell_gives_a_row_each(cell, system, codes):
    records = read_with({"diagnoses": pl.DataFrame({"patient_id": 1, "code": [cell], "system": system})})
    assert cells(records, "diagnoses", "code") == codes


def test_without_a_patients_table_each_batch_adds_only_those_who_are_new(monkeypatch):
    monkeypatch.setattr(plain, "BATCH_ROWS", 7)
    ids = [f"p{n % (n // 3 + 1)}" for n in range(90)]
    padded = [f"{name} " if n % 5 else name for n, name in enumerate(ids)]
    records = read_with({"diagnoses": pl.DataFrame({"patient_id": [*padded, "Total", None], "code": "I10"})})
    assert cells(records, "diagnoses", "patient_id") == sorted(ids)
    assert len(records) == len(set(ids))


def test_an_accent_is_one_letter_however_it_is_stored():
    labs = pl.DataFrame({"patient_id": 1, "date": "2020-01-01", "test": ["urée", "ure\u0301e"]})
    assert cells(read_with({"labs": labs}), "labs", "code") == ["urée", "urée"]


@pytest.mark.parametrize(
    ("cell", "system", "read"),
    [
        ("428,0", "", ("ICD9CM", "4280")),
        ("38,9", "ICD9CM", ("ICD9CM", "0389")),
        ('=""0389""', "ICD9CM", ("ICD9CM", "0389")),
        ("I10 - Essential hypertension", "", ("ICD10CM", "I10")),
        ("E11.9 Type 2 diabetes", "ICD10", ("ICD10", "E119")),
        ("ICD9:V70.0", "", ("ICD9CM", "V700")),
        ("44054006.0", "SNOMED", ("SNOMED", "44054006")),
        ("B12 deficiency", "", ("local", "B12 deficiency")),
        ("428,0", "ward", ("ward", "428,0")),
    ],
)
def test_a_standard_code_is_found_under_what_exports_add(tmp_path, cell, system, read):
    written(tmp_path, diagnoses=f'patient_id,code,system\n1,"{cell}",{system}\n1,1.55E+13,SNOMED')
    records = read_with(tmp_path, max_rejected=1)
    assert cells(records, "diagnoses", "system", "code") == [read]
    assert reasons(records.provenance.rejected) == {"code was rounded by a spreadsheet": 1}


def test_a_flag_behind_a_result_does_not_hide_its_number():
    labs = pl.DataFrame(
        {"patient_id": 1, "date": "2020-01-01", "test": "k", "value": ["2.1 (L)", "6 H", "7*"]}
    )
    assert cells(read_with({"labs": labs}), "labs", "value") == [2.1, 6, 7]


def test_a_changed_digit_in_a_gzipped_tar_is_caught_by_its_checksum(tmp_path):
    tarred(tmp_path)
    path = tmp_path / "extract.tar.gz"
    stored = gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0)
    path.write_bytes(stored.replace(b"1234.5", b"9234.5"))
    with pytest.raises(InputError, match="damaged"):
        read_with(tmp_path)


def test_value_labels_stand_for_the_numbers_that_stata_stores(tmp_path):
    rows = pl.DataFrame({"patient_id": 7, "date": "2020-01-01", "test": [1, 2], "value": [1, 2]})
    labels = {"test": {1: "sodium", 2: "urea"}, "value": {1: "lowest"}}
    pyreadstat.write_dta(rows, tmp_path / "labs.dta", variable_value_labels=labels)
    assert cells(read_with(tmp_path), "labs", "code", "value") == [("sodium", 1), ("urea", 2)]


def test_a_workbook_keeps_long_ids_small_values_and_times_of_day(tmp_path):
    row = (123456789012345, datetime(2020, 1, 13, 8, 30, 7), "t", 0.000012345)
    pl.DataFrame([row], ["patient_id", "date", "test", "value"], orient="row").write_excel(
        tmp_path / "labs.xlsx"
    )
    assert cells(read_with(tmp_path), "labs", "patient_id", "time", "code", "value") == [
        (str(row[0]), *row[1:])
    ]


def test_a_part_that_cannot_be_opened_is_not_passed_over(tmp_path):
    parts = written(tmp_path / "diagnoses", one="patient_id,code\n1,I10")
    (parts / "two.csv").symlink_to("two.csv")  # A loop refuses even the superuser.
    with pytest.raises(OSError, match=r"two\.csv"):
        read_with(tmp_path)
