"""The phrases to look for in notes, each with the term that it stands for."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.sources.limits import NAME_CHARACTERS
from phenoloom.sources.side_table import read_side_table, read_side_text
from phenoloom.text.hpo import hpo_phrases

# Pairs of a phrase and its term. Where two pairs have one phrase, the first counts. A phrase whose
# term is empty only keeps its words from being read as a shorter phrase.
type Lexicon = tuple[tuple[str, str], ...]
type LexiconSource = str | PathLike[str] | Iterable[str] | Mapping[str, Iterable[str]]

MAX_PHRASES = 1_000_000
_TITLE_LINES = 20
_FORMS = "A lexicon is a list of texts, a dict from each term to its phrases, or a file."


@cache
def built_in_lexicon() -> Lexicon:
    text = files("phenoloom.text").joinpath("data", "lexicon.txt").read_text(encoding="utf-8")
    pairs = []
    for line in text.splitlines():
        if line and not line.startswith("#"):
            term, _, phrases = line.partition(":")
            pairs += [(phrase.strip(), term) for phrase in (term, *phrases.split(",")) if phrase]
    own = {phrase.lower(): term for phrase, term in pairs}
    ontology = hpo_phrases()
    known = {*own, *(phrase.lower() for phrase, _ in ontology)}
    # "Nausea and vomiting" is two findings.
    single = [
        pair
        for pair in ontology
        if " and " not in pair[0] or not known.issuperset(pair[0].lower().split(" and "))
    ]
    # Where we file one of the ontology's names under a term, its synonyms follow it there.
    return (*pairs, *((phrase, own.get(name) or name) for phrase, name in single))


def _listed(path: Path) -> list[str] | None:
    """The terms of a file that lists one on each line, or all on one. None where it is a table."""
    if path.suffix.lower() not in ("", ".txt", ".csv", ".tsv"):
        return None
    lines = [line.strip() for line in read_side_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    rows = [[cell.strip('" ') for cell in re.split("[,;\t|]", line)] for line in lines[:_TITLE_LINES]]
    if any(cell.lower() == "term" for row in rows for cell in row):
        return None
    if len(rows) == 1:
        return rows[0]
    delimiters = "\t" if path.suffix.lower() in ("", ".txt") else "[,;\t|]"
    return None if re.search(delimiters, "".join(lines)) else [line.strip('"') for line in lines]


def _from_file(path: Path) -> list[tuple[str | None, str | None]]:
    if (terms := _listed(path)) is not None:
        return [(term, term) for term in terms]
    table = read_side_table(path, "term", optional=["phrase"])
    phrases = table["phrase" if "phrase" in table.columns else "term"]
    if (unnamed := phrases.filter(table["term"].is_null()).drop_nulls()).len():
        raise InputError(f"{path}: the phrase {unnamed[0]!r:.60} has no term. Give each row its term.")
    return [*zip(table["term"], table["term"], strict=True), *zip(phrases, table["term"], strict=True)]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and not hasattr(value, "columns")


def load_lexicon(source: LexiconSource | None) -> Lexicon | None:
    """A list of terms, a dict from terms to their other phrases, or a file. None is the built-in lexicon."""
    if source is None:
        return None
    where = "The lexicon"
    if isinstance(source, str | PathLike):
        where, pairs = str(source), _from_file(Path(source))
    elif isinstance(source, Mapping):
        listed: dict[str, Any] = {term: more if _is_list(more) else [more] for term, more in source.items()}
        pairs = [(phrase, term) for term, more in listed.items() for phrase in (term, *more)]
    elif _is_list(source):
        pairs = [(term, term) for term in source]
    else:
        raise InputError(_FORMS)
    if not all(isinstance(text, str | None) for pair in pairs for text in pair):
        raise InputError(_FORMS)
    # Punctuation around a phrase is how it was listed, and no part of it.
    cleaned = (
        (" ".join(phrase.split()).strip(',;:." '), term.strip()) for phrase, term in pairs if phrase and term
    )
    lexicon = tuple(dict.fromkeys(pair for pair in cleaned if any(map(str.isalnum, pair[0]))))
    if not lexicon:
        raise InputError(f"{where} holds no terms. List one on each line, or leave the lexicon out.")
    if len(lexicon) > MAX_PHRASES or any(len(phrase) > NAME_CHARACTERS for phrase, _ in lexicon):
        raise InputError(
            f"{where} is past the limits of {MAX_PHRASES:,} phrases, of {NAME_CHARACTERS:,} characters each."
        )
    return lexicon


def plurals(phrases: Iterable[str], endings: Mapping[str, str]) -> list[str]:
    """Each phrase with its longest known ending replaced. An abbreviation of one or two letters has none."""
    phrase = pl.col("phrase").str.to_lowercase()
    longest_first = [
        pl.when(phrase.str.ends_with(ending)).then(phrase.str.strip_suffix(ending) + endings[ending])
        for ending in sorted(endings, key=len, reverse=True)
    ]
    plural = (
        pl.when(phrase.str.len_chars() > 2)
        .then(pl.coalesce(*longest_first, pl.lit("")))
        .otherwise(pl.lit(""))
    )
    return pl.DataFrame({"phrase": list(phrases)}).select(plural).to_series().to_list()
