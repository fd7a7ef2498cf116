"""What a lab test or vital sign measures, from its name: its chemistry, and the values it can take."""

import re
from functools import lru_cache
from typing import NamedTuple

from phenoloom.vocab.tables import packaged

# Words that say where or how a test was done, and leave what it measures unchanged.
_QUALIFIERS = re.compile(
    r"\[.*?\]|\bby .*|\b(in|or|of|serum|plasma|whole|blood|venous|arterial|capillary|fasting|random|total|"
    r"level|count|calculated|measured|direct|poc|lab|ni|non ?invasive|invasive|body)\b"
)
# A unit at the end of a column's name, as in `creatinine_mg_dl`.
_UNIT_SUFFIX = re.compile(r" [mupn]?(g|mol|eq) ?[dm]?l$")
_OTHER_FLUIDS = re.compile(r"\b(urine|urinary|csf|fluid|pleural|ascites|stool)\b")


class Analyte(NamedTuple):
    name: str
    molar_mass: float | None  # g/mol
    charge: float | None  # equivalents a mole
    unit: str | None
    # Beyond anything reported of a living person, in `unit`. Null outside blood.
    lowest: float | None
    highest: float | None


@lru_cache(maxsize=65_536)
def analyte(test: str) -> Analyte | None:
    """The analyte whose name is the whole of the test's, but for qualifiers. `Creatinine clearance` has none."""
    text = test.lower().replace("_", " ")
    words = " ".join(re.findall(r"[a-z0-9]+", _OTHER_FLUIDS.sub(" ", _QUALIFIERS.sub(" ", text))))
    words = _UNIT_SUFFIX.sub("", words)
    for name, pattern, loinc, unit, *numbers in packaged("analytes").iter_rows():
        if re.fullmatch(pattern, words) or text.removeprefix("loinc").strip(" :/") in (loinc or "").split():
            mass, charge, lowest, highest = (None if number is None else float(number) for number in numbers)
            if _OTHER_FLUIDS.search(text):
                lowest = highest = None
            return Analyte(name, mass, charge, unit, lowest, highest)
    return None
