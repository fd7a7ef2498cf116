"""Term extraction beside medspaCy, on ACI-BENCH's notes (Yim et al.) and the NegEx test kit (Chapman et al.).

medspaCy needs NumPy below 2, so it runs in an environment of its own: the one whose Python MEDSPACY_PYTHON
names, or else one that is made and thrown away.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.harness import measured, memory, print_table, timed
from phenoloom import extract_terms
from phenoloom.runtime.shards import workers
from phenoloom.text.lexicon import built_in_lexicon
from tests.conftest import SAMPLES

PEER = """
import json, sys
import medspacy, spacy
from loguru import logger
from medspacy.ner import TargetRule
from benchmarks.harness import memory_here, timed

logger.remove()
job = json.load(sys.stdin)

def pipeline():
    # Its fastest form: spaCy's own tokeniser and sentence splitter, and no section detection.
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    matcher = nlp.add_pipe("medspacy_target_matcher")
    nlp.add_pipe("medspacy_context")
    return nlp, matcher

nlp, matcher = pipeline()
matcher.add([TargetRule(phrase, "TERM") for phrase in job["phrases"]])

def extract(notes):
    return len([term._.is_negated for note in nlp.pipe(notes) for term in note.ents])

memory = memory_here(extract, job["notes"])
mentions, seconds = timed(lambda: extract(job["notes"]), 2)
negated = []
for phrase, sentence in job["sentences"]:
    note = nlp.get_pipe("sentencizer")(nlp.make_doc(sentence))
    at = sentence.find(phrase)
    span = note.char_span(at, at + len(phrase), "TERM", alignment_mode="expand") if at >= 0 else None
    note.ents = [span] if span else []
    negated.append(any(term._.is_negated for term in nlp.get_pipe("medspacy_context")(note).ents))
print(json.dumps({"seconds": seconds, "mentions": mentions, "negated": negated, "memory": memory}))
"""


def medspacy(**job):
    with tempfile.TemporaryDirectory() as folder:
        if not (python := os.environ.get("MEDSPACY_PYTHON")):
            venv.create(folder, with_pip=True)
            python = Path(folder) / ("Scripts" if os.name == "nt" else "bin") / "python"
            subprocess.run([python, "-m", "pip", "install", "-q", "medspacy", "numpy<2"], check=True)
        return json.loads(subprocess.check_output([python, "-c", PEER], input=json.dumps(job), text=True))


def f1(said, truth):
    said = pl.Series(said)
    return 2 * (said & truth).sum() / (said.sum() + truth.sum())


def on_one_core(phrases, notes):
    with workers(1):
        return extract_terms(notes, phrases)


def beside_medspacy(notes):
    kit = pl.read_csv(SAMPLES / "negation" / "sentences.csv")
    sentences, truth = kit.select("phrase", "sentence").rows(), kit["negation"] == "Negated"
    phrases = sorted({phrase.lower() for phrase, term in built_in_lexicon() if term})[::10]
    phrases = sorted({*phrases, *extract_terms(notes)["term"]})
    found, seconds = timed(partial(on_one_core, phrases, notes), repeats=5)
    negated = ["negative" in extract_terms(sentence, [phrase])["sentiment"] for phrase, sentence in sentences]
    ours = {"seconds": seconds, "mentions": len(found), "negated": negated}
    ours["memory"] = memory(partial(on_one_core, phrases), notes)
    rows = [
        {
            "library": name,
            "notes a second": len(notes) / run["seconds"],
            "times ours": run["seconds"] / seconds,
            "mentions": run["mentions"],
            "negation F1": f1(run["negated"], truth),
        }
        | run["memory"]
        for name, run in (
            ("phenoloom", ours),
            ("medspaCy", medspacy(notes=notes, phrases=phrases, sentences=sentences)),
        )
    ]
    print_table(f"Terms from {len(notes)} notes, with {len(phrases):,} phrases, on one core", rows)


def growth(notes):
    text = "\n".join(notes)
    cases = {
        "one note": [text[:3000]],
        "a note of 100,000 characters": [text[:100_000]],
        "a note of 1,000,000 characters": [(2 * text)[:1_000_000]],
        "a million characters of cues, in one sentence": ["no fever (" * 100_000],
        f"{100 * len(notes):,} notes": 100 * notes,
    }
    rows = [
        {"input": name, "seconds": timed(partial(extract_terms, each), 2)[1]} for name, each in cases.items()
    ]
    seconds, peak = measured("-c", "import phenoloom; phenoloom.extract_terms('No fever.')")
    rows.append({"input": "one sentence, in a new process", "seconds": seconds, "peak MB": peak})
    print_table("Terms with the built-in lexicon", rows)


def main():
    tables = sorted(
        path for path in (SAMPLES / "notes_aci_bench").glob("*.csv") if "metadata" not in path.name
    )
    if not tables:
        sys.exit("This needs the public sample data; see docs/contributing.md.")
    notes = [note for path in tables for note in pl.read_csv(path, infer_schema=False)["note"]]
    beside_medspacy(notes)
    growth(notes)


if __name__ == "__main__":
    main()
