"""Term extraction beside medspaCy, on ACI-BENCH's notes (Yim et al.) and the NegEx test kit (Chapman et al.)."""

import sys
from functools import partial

import polars as pl

from benchmarks.harness import apart, measured, memory, peer, print_table, timed
from benchmarks.with_medspacy import extracted
from phenoloom import extract_terms
from phenoloom.runtime.shards import workers
from phenoloom.text.lexicon import built_in_lexicon
from tests.conftest import SAMPLES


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
            ("medspaCy", apart(partial(extracted, notes, phrases, sentences), peer("medspacy"))),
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
