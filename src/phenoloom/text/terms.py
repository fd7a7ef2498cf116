"""The terms of patients' records: extracted from their notes, or given in a ready table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import polars as pl

from phenoloom.records.store import Records, Shard
from phenoloom.runtime.errors import Unsupported
from phenoloom.settings.terms import TextSettings
from phenoloom.text.cues import Cues, Kin, finder, parse_cues, read_cues
from phenoloom.text.extraction import extractor
from phenoloom.text.lexicon import Lexicon, load_lexicon
from phenoloom.text.tokens import tokenise_phrases


@dataclass(frozen=True)
class TermSource:
    """Where terms come from. None stands for the built-in lexicon, or for the English cues."""

    table: str  # notes or terms
    lexicon: Lexicon | None
    cue_text: str | None

    @classmethod
    def of(cls, table: str, settings: TextSettings) -> TermSource:
        return cls(table, load_lexicon(settings.lexicon), read_cues(settings.cues))

    def to_json(self) -> dict[str, Any]:
        return {"table": self.table, "lexicon": self.lexicon, "cues": self.cue_text}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> TermSource:
        lexicon = saved["lexicon"] and tuple((phrase, term) for phrase, term in saved["lexicon"])
        return cls(saved["table"], lexicon, saved["cues"])

    def prepare(self) -> None:
        """Build the search once, before several threads would each build their own."""
        if self.table == "notes":
            extractor(self.lexicon, self.cue_text)

    def terms(self, shard: Shard) -> pl.DataFrame:
        """patient_id, date (the note's), term, sentiment, family_member and occurrence_date."""
        if self.table == "terms":
            return _ready_terms(shard, parse_cues(self.cue_text))
        notes = shard.scan("notes").select("patient_id", "time", "text").collect()
        found = extractor(self.lexicon, self.cue_text).mentions(notes["text"])
        rows = pl.concat([notes.drop("text")[found["note"]], found], how="horizontal")
        earlier = pl.col("time").dt.truncate("1d") - pl.duration(days=pl.col("days_ago").cast(pl.Int64))
        return rows.select(
            "patient_id",
            pl.col("time").alias("date"),
            "term",
            "sentiment",
            "family_member",
            occurrence_date=earlier,
        )


def _kin(members: list[str], cues: Cues) -> dict[str, str]:
    """Each family member's class, by the last relative that it names. One that names none is `other`."""
    tokens, classes = tokenise_phrases([f"{member} ." for member in members]), list(cues.relatives)
    found = finder(*cues.relatives.values()).find(tokens)
    named = {members[at]: classes[kin] for at, kin in zip(tokens.text[found.start], found.group, strict=True)}
    return {
        member: member if member in get_args(Kin.__value__) else named.get(member, "other")
        for member in members
    }


def _ready_terms(shard: Shard, cues: Cues) -> pl.DataFrame:
    terms = shard.scan("terms").collect()
    kin = _kin(terms["family_member"].drop_nulls().unique().to_list(), cues)
    sentiment = pl.col("sentiment")
    return terms.select(
        "patient_id",
        date="time",
        term="code",
        sentiment=pl.when(sentiment.is_in(cues.words.affirmed)).then(pl.lit("present")).otherwise(sentiment),
        family_member=pl.col("family_member").replace(kin),
        occurrence_date="occurrence",
    )


def _distinct_terms(shard: Shard, source: TermSource) -> pl.DataFrame:
    return source.terms(shard).unique()


def terms_table(records: Records, settings: TextSettings) -> pl.DataFrame:
    """The plain layout's `terms` table of the records' notes. Repeats within a note are one row."""
    if not records.has("notes"):
        raise Unsupported(
            "The data has no notes to take terms from. Add a table with patient_id, date and text."
        )
    source = TermSource.of("notes", settings)
    source.prepare()
    terms = records.gather(partial(_distinct_terms, source=source), "Reading notes")
    return terms.sort(terms.columns)
