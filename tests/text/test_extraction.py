"""Sentences and their readings are model-labelled, but for the NegEx test kit (Chapman et al.)."""

import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import phenoloom as ph
from phenoloom.runtime.errors import InputError
from phenoloom.text.extraction import extractor

LEXICON = tuple(
    (term, term)
    for term in "fever,cough,tremor,abscess,gout,rash,stroke,pneumonia,edema,chest pain,dementia,covid".split(
        ","
    )
)
MARKS = {"present": "", "negative": "-", "possible": "?", "hypothetical": "!"}


def read(note):
    """`-` is negative, `?` possible and `!` hypothetical; `@` names whose it is."""
    rows = extractor(LEXICON, None).mentions(pl.Series([note])).iter_rows()
    return ", ".join(
        MARKS[sentiment] + term + (f"@{kin}" if kin else "") for _, term, sentiment, kin, _ in rows
    )


READINGS = Path(__file__).with_name("readings.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("case", READINGS.strip().splitlines())
def test_a_sentence_is_read_as_a_clinician_would(case):
    note, reading = case.split(" =>")
    assert read(note.replace("¶", "\n")) == read(note.replace("¶", "\r\n")) == reading.strip()


@pytest.mark.parametrize(
    ("note", "days"),
    [
        ("Stroke two years ago.", [730]),
        ("3 weeks ago she had a fever.", [21]),
        ("A stroke 2 years ago, tremor.", [730, None]),
        ("Rash began 2.5 weeks ago.", [18]),
        ("Fever yesterday, now cough.", [1, None]),
        ("Gout twenty-five years ago.", [9131]),
        ("Gout for the last year.", [None]),
        ("Stroke 900 years ago.", [None]),
    ],
)
def test_a_time_dates_its_own_term(note, days):
    assert extractor(LEXICON, None).mentions(pl.Series([note]))["days_ago"].to_list() == days


def test_negation_on_the_negex_test_kit(shared):
    rows = pl.read_csv(shared / "negation" / "sentences.csv").gather_every(4)
    said = pl.Series(
        "negative" in ph.extract_terms([sentence], [phrase])["sentiment"]
        for phrase, sentence in rows.select("phrase", "sentence").iter_rows()
    )
    truth = rows["negation"] == "Negated"
    assert 2 * (said & truth).sum() / (said.sum() + truth.sum()) >= 0.96


@pytest.mark.parametrize(
    ("note", "terms"),
    [
        ("HTN, SOB and heart attacks", ["hypertension", "dyspnea", "myocardial infarction"]),
        ("Has AIDS. Hearing aids fit.", ["hiv infection"]),
        ("A pinched nerve and a blister.", ["pinched nerve", "blister"]),
        ("Takes cough medicine, wears diabetic shoes.", []),
        ("Denies nausea and vomiting.", ["nausea", "vomiting"]),
        ("Has splenomegaly.", ["splenomegaly"]),
    ],
)
def test_the_built_in_lexicon_knows_abbreviations_and_everyday_phrases(note, terms):
    assert ph.extract_terms([note])["term"].to_list() == terms


def test_notes_may_be_a_list_or_a_column_with_gaps():
    notes = ["No fever. Mother had gout.", None, "", "血糖 high, <b>x</b> =1+1"]
    expected = [
        (0, "fever", "negative", None),
        (0, "gout", "present", "immediate"),
        (3, "血糖", "present", None),
    ]
    for given in (notes, pl.Series(notes), pd.Series(notes), iter(notes)):
        assert ph.extract_terms(given, ["fever", "gout", "血糖"]).rows() == expected
    assert ph.extract_terms([], ["fever"]).columns == ["note", "term", "sentiment", "family_member"]
    with pytest.raises(InputError, match="list or a column"):
        ph.extract_terms([1, 2])


def test_random_notes_are_read_alike_alone_and_together_and_give_only_lexicon_terms():
    rng = random.Random(0)
    pieces = [
        *READINGS.replace("¶", "\n").split(" "),
        *"\n\r\t\0.,:;()[]-+?#•'’\u2028\u0301İß血🙂",
        "\n\n",
        "1e999",
    ]
    notes = [rng.choice([" ", " ", ""]).join(rng.choices(pieces, k=rng.randrange(25))) for _ in range(3000)]
    reader = extractor(LEXICON, None)
    together = reader.mentions(pl.Series(notes))
    assert set(together["term"]) <= set(dict(LEXICON))
    backwards = reader.mentions(pl.Series(notes[::-1])).with_columns(note=len(notes) - 1 - pl.col("note"))
    assert backwards.sort("note", maintain_order=True).equals(together)
    for at in range(60):
        assert (
            reader.mentions(pl.Series([notes[at]])).drop("note").equals(together.filter(note=at).drop("note"))
        )


def test_a_long_note_is_read_to_its_end():
    found = ph.extract_terms(["No fever, mother had gout. " * 37_000 + "Rash."], ["fever", "gout", "rash"])
    assert len(found) == 74_001 and found.row(-1) == (0, "rash", "present", None)


def test_extraction_loads_no_heavy_library():
    program = "import sys, phenoloom; phenoloom.extract_terms('fever', ['fever']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"numba", "sklearn", "scipy", "pandas"} & set(loaded.split())
