"""The `terms` command, and users' own lexicons and cue files."""

import gzip
import json

import polars as pl
import pytest

import phenoloom as ph
from phenoloom.runtime.errors import InputError

GERMAN = """
[breaks]
sentence = ["."]
clause = ["aber"]
[relatives]
immediate = ["{mutter|vater}"]
[[sentiment]]
value = "negative"
ahead = 10
phrases = ["kein{|e|en}"]
[[owner]]
value = "relative"
ahead = 10
phrases = ["RELATIVE"]
"""


def test_the_command_writes_the_plain_terms_table(cli, tmp_path):
    (tmp_path / "data").mkdir()
    text = "Ann Lee had a stroke two years ago. No fever, no fever. Her uncle has gout."
    (tmp_path / "data" / "notes.csv").write_text(f'patient_id,date,text\n007,2020-06-15,"{text}"\n')
    assert cli("terms", tmp_path / "data", "-o", tmp_path / "terms.csv").status == 0
    terms = pl.read_csv(tmp_path / "terms.csv", infer_schema=False)
    assert terms.with_columns(pl.col("date", "occurrence_date").str.head(10)).rows() == [
        ("007", "2020-06-15", "fever", "negative", None, None),
        ("007", "2020-06-15", "gout", "present", "family", None),
        ("007", "2020-06-15", "stroke", "present", None, "2018-06-16"),
    ]


def test_data_without_notes_is_refused(cli, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "diagnoses.csv").write_text(
        "patient_id,date,code,system\n1,2020-01-01,I10,ICD10CM\n"
    )
    run = cli("terms", tmp_path / "data", "-o", tmp_path / "terms.csv")
    assert run.status == 2 and "no notes" in run.err and not (tmp_path / "terms.csv").exists()


def test_no_name_leaves_the_notes_of_a_fhir_export(cli, shared, tmp_path):
    assert cli("terms", shared / "fhir_bulk_10", "-o", tmp_path / "terms.csv").status == 0
    written = (tmp_path / "terms.csv").read_text().lower()
    with gzip.open(shared / "fhir_bulk_10" / "Patient.000.ndjson.gz", "rt") as lines:
        names = [name for line in lines for name in json.loads(line)["name"]]
    assert written.count("\n") > 1000
    assert not [
        word for name in names for word in (name["family"], *name["given"]) if word.lower() in written
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", "# mine\r\nfièvre\r\n\r\n gout \r\n".encode("utf-8-sig")),
        ("list.txt", "fièvre\ngout".encode("utf-16")),
        ("list.txt", "fièvre, gout\n".encode()),
        ("list.csv", "fièvre\ngout\n".encode()),
        ("table.csv", "Term;Phrase\nfièvre;chaud\ngout;\n".encode("cp1252")),
        ("table.txt", "term,phrase\nfièvre,chaud\ngout,podagra\n".encode()),
        ("table.txt", "phrase\tterm\nchaud\tfièvre\npodagra\tgout\n".encode()),
    ],
)
def test_a_lexicon_is_read_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert ph.extract_terms("Fièvre and gout.", tmp_path / name)["term"].to_list() == ["fièvre", "gout"]


def test_a_dict_gives_each_term_its_phrases():
    assert ph.extract_terms("Podagra", {"gout": ["podagra"]})["term"].to_list() == ["gout"]


@pytest.mark.parametrize("lexicon", [[], ["..."], [1], {"gout": 3}, 7, ["x" * 3000], "no_such_file.txt"])
def test_a_bad_lexicon_is_refused(lexicon):
    with pytest.raises(InputError):
        ph.extract_terms("gout", lexicon)


def test_a_cue_file_brings_another_language(tmp_path):
    (tmp_path / "de.toml").write_text(GERMAN, encoding="utf-8-sig", newline="\r\n")
    note = "Kein Fieber, aber Husten. Mutter hatte Gicht."
    found = ph.extract_terms(note, ["Fieber", "Husten", "Gicht"], tmp_path / "de.toml")
    assert found.drop("note").rows() == [
        ("Fieber", "negative", None),
        ("Husten", "present", None),
        ("Gicht", "present", "immediate"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[breaks]", "[breaks", "not valid TOML"),
        ("negative", "nein", "sentiment.1.value"),
        ("en}", "en", "braces"),
    ],
)
def test_a_faulty_cue_file_is_refused_with_the_place(tmp_path, old, new, message):
    (tmp_path / "de.toml").write_text(GERMAN.replace(old, new))
    with pytest.raises(InputError, match=message):
        ph.extract_terms("x", ["x"], tmp_path / "de.toml")
