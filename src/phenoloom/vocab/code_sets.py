"""Code sets, such as `icd10:F01-F03,G30`, `ccs:206`, `drug:metformin`, `@dementia` or a file of them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.vocab.code_files import code_set_items
from phenoloom.vocab.code_rules import KINDS, Rule, make_rule, matching
from phenoloom.vocab.tables import comorbidity_codes

BUILT_IN = {
    "dementia": "icd9:290,294.1,294.2,331.0,331.1,331.82,331.83 icd10:F00-F03,G30,G31.0,G31.83,G31.84",
    "cvd": "icd9:410-414,V45.81,V45.82 icd10:I20-I25,Z95.1,Z95.5",
}
MAX_ITEMS = 100_000

_OTHER_SPELLINGS = {
    "icd9cm": "icd9", "icd10cm": "icd10", "snomedct": "snomed", "icd9pcs": "icd9proc", "proc": "procedure",
    "drugs": "drug", "medication": "drug", "test": "lab", "loinc": "lab",
}  # fmt: skip
_KIND = re.compile(r"([A-Za-z][\w-]{1,15})\s*:\s*")
_STARTS = "|".join((*KINDS, *_OTHER_SPELLINGS))
# An item ends at a comma, semicolon or line end outside quotes, or at a space before `kind:` or `@`.
_ITEM = re.compile(rf'(?:"[^"]*"|(?!\s(?:@|(?:{_STARTS}):))[^,;\n"])+', re.IGNORECASE)
_EXAMPLE = "Write codes as icd10:F01-F03,G30 or icd9:331.0 or ccs:206 or drug:metformin or @dementia."

# Gives a .txt file as text, and any other as a table of text.
FileReader = Callable[[Path], str | pl.DataFrame]


@dataclass(frozen=True)
class CodeSet:
    description: str  # as typed; for a file, its name without its folder
    rules: tuple[Rule, ...]

    @classmethod
    def restored(cls, description: str, rules: Iterable[Sequence[str]]) -> CodeSet:
        """From its fields, as JSON gives them back."""
        return cls(description, tuple(Rule(*rule) for rule in rules))

    @property
    def tables(self) -> tuple[str, ...]:
        """The tables in which it can match."""
        return tuple(dict.fromkeys(table for rule in self.rules for table in KINDS[rule.kind]))

    def matches(self, table: str, codes: pl.DataFrame) -> pl.Series:
        """Which of a table's distinct codes belong. `system` is null, or absent, for labs, drugs and terms."""
        return matching(self.rules, table, codes)


def is_code_list(text: str) -> bool:
    """Whether text starts as codes do, and so is no column's or file's name."""
    return re.match(rf"\s*(@|({_STARTS})\s*:)", text, re.IGNORECASE) is not None


def parse_code_set(text: str, read_file: FileReader | None = None) -> CodeSet:
    """Read a list of codes, or the file that `text` names."""
    if is_code_list(text) or read_file is None or not _names_a_file(text):
        return CodeSet(" ".join(text.split()), _rules(text))
    path = Path(text.strip())
    content = read_file(path)
    if isinstance(content, str):
        content = re.sub(r"(?m)(^|\s)#.*", "", content).strip()
        if not is_code_list(content):  # bare codes, whose system their shape must show
            content = pl.DataFrame({"code": re.split(r"[,;\r\n]+", content)})
    items = content if isinstance(content, str) else "\n".join(code_set_items(content, path))
    try:
        return CodeSet(f"the codes in {path.name}", _rules(items))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _names_a_file(text: str) -> bool:
    try:
        if Path(text.strip()).is_file():
            return True
    except OSError:  # too long for a file's name
        return False
    if re.search(r"[/\\]|\.[A-Za-z]{2,8}$", text.strip()) and not _KIND.match(text.strip()):
        raise InputError(f"The code set {text!r} names no file that exists. {_EXAMPLE}")
    return False


def _rules(text: str) -> tuple[Rule, ...]:
    if text.count('"') % 2:
        raise InputError("A quotation mark in the code set is never closed.")
    items = [item.strip() for item in _ITEM.findall(text) if item.strip()]
    if len(items) > MAX_ITEMS:
        raise InputError(f"The code set has over {MAX_ITEMS:,} items. Use ranges or parent codes.")
    if not (rules := tuple(dict.fromkeys(_item_rules(items)))):
        raise InputError(f"The code set is empty. {_EXAMPLE}")
    return rules


def _item_rules(items: list[str]) -> Iterator[Rule]:
    """A kind, such as `icd10:`, holds until the next one."""
    kind = None
    for item in items:
        if item.startswith("@"):
            yield from _rules(_built_in(item[1:]))
            kind = None
            continue
        if named := _KIND.match(item):
            kind, item = _kind(named[1]), item[named.end() :]
        if kind is None:
            hint = suggestion(f"@{item.lower()}", (f"@{name}" for name in _named_sets()))
            raise InputError(f"The code set does not say what kind of code {item!r} is.{hint} {_EXAMPLE}")
        yield from (make_rule(kind, value) for value in _values(kind, item))


def _values(kind: str, item: str) -> list[str]:
    """Spaces separate codes, but belong to names."""
    if kind in ("drug", "lab", "term", "local", "procedure"):
        return [item.replace('"', "").strip()]
    return re.sub(r" ?[-–] ?", "-", " ".join(item.replace('"', " ").split())).split(" ")


def _kind(word: str) -> str:
    key = re.sub(r"[-_]", "", word.lower())
    if (kind := _OTHER_SPELLINGS.get(key, key)) not in KINDS:
        raise InputError(
            f"The code set has an unknown kind of code, {word!r}.{suggestion(key, KINDS)} The kinds are "
            f"{', '.join(KINDS)}; a code of any system of your own is local:CODE."
        )
    return kind


def _named_sets() -> dict[str, str]:
    return BUILT_IN | {name: codes for name, (_, codes) in comorbidity_codes().items()}


def _built_in(name: str) -> str:
    sets = _named_sets()
    if name.lower() not in sets:
        raise InputError(
            f"There is no built-in code set @{name}.{suggestion(f'@{name}', (f'@{n}' for n in sets))} There are "
            "@dementia, @cvd, and the comorbidity categories, such as @elixhauser_depression."
        )
    return sets[name.lower()]
