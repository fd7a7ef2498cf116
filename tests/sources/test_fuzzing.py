"""Damaged tables give records or a message: never another error, and never a row that goes uncounted."""

import contextlib
import gzip
import random
import zipfile

import polars as pl
import pyreadstat
import pytest

from phenoloom.runtime.errors import InputError
from tests.extracts import CLINIC, read_with, written

PIECES = [
    *(
        piece.encode()
        for piece in ['"', '""', ",", ";", "\t", "\n", "\r", " ", "\ufeff", "é", "٣", "'=", "-", "<"]
    ),
    *(b"\0", b"\xff", b"\x81", b"9" * 30, b"1e999", b"NaN", b"9999-12-31", b"#row", b"extra:", b"^.*$"),
]
CELLS = [
    "",
    " ",
    "0",
    "-1",
    "2",
    "1e308",
    "1,5",
    "x",
    "NA",
    "2020",
    "1/2/03",
    "0001-01-01",
    "9999-12-31",
    "٣",
    "*",
]


def damaged(content, draw):
    content = bytearray(content)
    for _ in range(draw.randint(1, 4)):
        at = draw.randrange(len(content) + 1)
        content[at : at + draw.choice([0, 1, 1, 10, 10_000])] = draw.choice([*PIECES, b"", draw.randbytes(1)])
    return bytes(content)


@pytest.mark.parametrize("table", CLINIC)
def test_damaged_text(tmp_path, table, rounds=4):
    for seed in range(rounds):
        content = damaged(CLINIC[table].encode(), random.Random(f"{table}{seed}"))
        with contextlib.suppress(InputError):
            assert len(read_with(written(tmp_path, **{table: content}), max_rejected=1)) > 0


@pytest.mark.parametrize("table", list(CLINIC)[1:])
def test_each_row_of_odd_cells_is_loaded_or_counted(table, rounds=3):
    clean = pl.read_csv(CLINIC[table].encode(), infer_schema=False)
    for seed in range(rounds):
        draw = random.Random(f"{table}{seed}")
        rows = [
            {
                name: draw.choice(CELLS) if name != "died" and draw.random() < 0.15 else cell
                for name, cell in row.items()
            }
            for row in clean.to_dicts() * 10
        ]
        frames = {"patients": clean[["patient_id"]], table: pl.DataFrame(rows, schema=clean.schema)}
        records = read_with(frames, max_rejected=1, code_system="local", decimal="point")
        left_out = sum(count.rows for count in records.provenance.rejected)
        assert records.table(table).height + left_out == len(rows)


def saved(path):
    labs = pl.read_csv(CLINIC["labs"].encode(), try_parse_dates=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(zipfile.ZipInfo("labs.csv"), CLINIC["labs"])
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(CLINIC["labs"].encode(), mtime=0))
    elif path.suffix in (".parquet", ".xlsx"):
        (labs.write_parquet if path.suffix == ".parquet" else labs.write_excel)(path)
    else:
        write = {".dta": "write_dta", ".sav": "write_sav", ".xpt": "write_xport"}[path.suffix]
        getattr(pyreadstat, write)(labs, path)
    return path.read_bytes()


@pytest.mark.parametrize("suffix", ["csv.gz", "zip", "parquet", "xlsx", "dta", "sav", "xpt"])
def test_damaged_binary_files(tmp_path, suffix, rounds=8):
    path = tmp_path / f"labs.{suffix}"
    content = saved(path)
    for seed in range(rounds):
        path.write_bytes(damaged(content, random.Random(f"{suffix}{seed}")))
        with contextlib.suppress(InputError):
            assert len(read_with(tmp_path, max_rejected=1)) > 0
