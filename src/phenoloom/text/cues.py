"""The cue file: everything that term extraction knows of a language. `data/english.toml` explains it."""

import math
import re
import tomllib
from functools import lru_cache
from importlib.resources import files
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from phenoloom.runtime.errors import InputError
from phenoloom.sources.side_table import read_side_text
from phenoloom.text.phrases import PhraseFinder

TERM, RELATIVE, NUMBER = PLACEHOLDERS = ("TERM", "RELATIVE", "NUMBER")
MAX_PHRASES = 100_000  # in one list, once its braces are expanded

type Sentiment = Literal["present", "negative", "possible", "hypothetical"]
type Kin = Literal["immediate", "family", "other"]
type Extent = Literal["phrase", "clause", "sentence"]


def _expand(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """`no {sign|signs} of` is two phrases."""
    phrases: list[str] = []
    for pattern in patterns:
        parts = re.split(r"\{([^{}]*)\}", pattern)
        if any(set(part) & set("{|}") for part in parts[::2]):
            raise ValueError(f"{pattern!r} must have its choices in braces that do not nest: {{a|b}}")
        choices = [part.split("|") for part in parts]
        if len(phrases) + math.prod(map(len, choices)) > MAX_PHRASES:
            raise ValueError(f"the list expands to more than {MAX_PHRASES:,} phrases")
        phrases += map("".join, product(*choices))
    return tuple(phrases)


type Phrases = Annotated[tuple[str, ...], AfterValidator(_expand)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Rule[Value](_Table):
    """Phrases that give a value to the terms within so many words ahead of them, or behind."""

    value: Value | None = None
    phrases: Phrases
    ahead: int = Field(0, ge=0, le=1000)
    behind: int = Field(0, ge=0, le=1000)
    within: Extent = "clause"
    weak: bool = False


class Words(_Table):
    joining: Phrases = ()
    everyday: Phrases = ()
    plurals: dict[str, str] = {}
    numbers: dict[str, Annotated[float, Field(ge=0)]] = {}
    affirmed: Phrases = ("present",)


class Cues(_Table):
    words: Words = Words()
    breaks: dict[Extent | Literal["none"], Phrases]
    headings: dict[Literal["family", "negative", "possible", "hypothetical", "other"], Phrases] = {}
    relatives: dict[Kin, Phrases] = {}
    sentiment: list[Rule[Sentiment]]
    owner: list[Rule[Literal["patient", "relative"]]] = []
    time: list[Rule[Annotated[float, Field(ge=0)]]] = []


@lru_cache(maxsize=32)
def finder(*lists: tuple[str, ...]) -> PhraseFinder:
    """Finds the phrases of several lists at once. A match's group is its list's number."""
    groups = [number for number, phrases in enumerate(lists) for _ in phrases]
    return PhraseFinder([phrase for phrases in lists for phrase in phrases], groups, PLACEHOLDERS)


@lru_cache(maxsize=4)
def parse_cues(text: str | None, name: str = "The cue file") -> Cues:
    """None stands for the English cues."""
    if text is None:
        text = files("phenoloom.text").joinpath("data", "english.toml").read_text(encoding="utf-8")
    try:
        return Cues.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
        raise InputError(
            f"{name}, at {place}: {fault['msg']}. Start from a copy of phenoloom/text/data/english.toml."
        ) from None


def read_cues(path: str | PathLike[str] | None) -> str | None:
    """The checked text of a user's cue file. A saved model keeps that text."""
    if path is None:
        return None
    text = read_side_text(Path(path))
    parse_cues(text, str(path))
    return text
