"""Spellings of units, and conversion between the common units of one test."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from phenoloom.vocab.analytes import analyte


class _Unit(NamedTuple):
    """A value in this unit is `value * size + zero` in the base unit of its dimension."""

    dimension: str
    size: float
    zero: float = 0.0


_PREFIXES = {"": 1.0, "k": 1e3, "d": 1e-1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_METRIC = {"g": "g", "mol": "mol", "eq": "eq", "l": "l", "m": "m", "u": "u", "iu": "u", "osm": "osm"}
_SIMPLE = {
    prefix + name: _Unit(dimension, size)
    for name, dimension in _METRIC.items()
    for prefix, size in _PREFIXES.items()
} | {
    "kat": _Unit("u", 6e7),  # 1 U turns over 1 µmol a minute
    "ukat": _Unit("u", 60),
    "lb": _Unit("g", 453.59237),
    "oz": _Unit("g", 28.349523125),
    "in": _Unit("m", 0.0254),
    "mm3": _Unit("l", 1e-6),
    "s": _Unit("s", 1),
    "min": _Unit("s", 60),
    "h": _Unit("s", 3600),
    "d": _Unit("s", 86_400),
    "mmhg": _Unit("pressure", 1),
    "kpa": _Unit("pressure", 7.50061683),
    "cmh2o": _Unit("pressure", 0.73555924),
    "c": _Unit("temperature", 1),
    "f": _Unit("temperature", 5 / 9, -160 / 9),
    "%": _Unit("fraction", 0.01),
    "fraction": _Unit("fraction", 1),
    "l/l": _Unit("fraction", 1),
    "": _Unit("count", 1),
}
# Applied in turn to a unit in lower case and without spaces.
_SPELLINGS = {
    r"μ|mc(?=g|l|mol)|micro": "u",
    r"[\[\]]|\{.*?\}|^[x×*]|°|deg(rees?)?|\.$": "",
    r"per(?!cent)": "/",
    r"^percent$": "%",
    r"^cel(sius)?$": "c",
    r"^fahrenheit$": "f",
    r"^(lbs|lb_av|pounds?)$": "lb",
    r"^(inch(es)?|in_i)$": "in",
    r"\bgms?\b": "g",
    r"\bunits?\b": "u",
    r"\bsec(ond)?s?\b": "s",
    r"\bmin(ute)?s?\b": "min",
    r"\b(24h(r|our)?s?|days?)\b": "d",
    r"\bh(r|our)s?\b": "h",
    r"\bcu?mm\b": "mm3",
    r"^(bpm|(beats|breaths|insp|1)/min)$": "/min",
    r"^(#|cells)/": "/",
    r"^10[*^e]?(\d+)(cells)?/": r"10^\1/",
    r"^(k|thou(sand)?|1000(cells)?)/": "10^3/",
    r"^(m|mill?(ion)?(cells)?)/(?=ul|mm3)": "10^6/",
}
# IFCC's master equation: HbA1c in % = 0.09148 x mmol/mol + 2.152.
_HBA1C = _Unit("fraction", 0.0009148, 0.02152)
_NO_UNIT = ("", "n/a", "na", "null", "none", "-")


@lru_cache(maxsize=4096)
def unit_key(unit: str | None) -> str | None:
    """One text for all spellings of a unit, such as `umol/l` for `µmol/L`. None where there is no unit."""
    key = "".join(unicodedata.normalize("NFKC", unit or "").lower().split())
    if key in _NO_UNIT:
        return None
    for spelling, standard in _SPELLINGS.items():
        key = re.sub(spelling, standard, key)
    return key or None


def _parse(key: str, test: str) -> _Unit | None:
    substance = analyte(test)
    if key == "mmol/mol" and substance and substance.name == "hba1c":
        return _HBA1C
    if key in _SIMPLE:
        return _SIMPLE[key]
    above, _, below = key.partition("/")
    power = re.fullmatch(r"10\^(\d\d?)", above)
    top = _Unit("count", 10.0 ** int(power[1])) if power else _SIMPLE.get(above)
    if top is None or not below or below not in _SIMPLE:
        return None
    if substance and top.dimension == "eq" and substance.charge:
        top = _Unit("mol", top.size / substance.charge)
    if substance and top.dimension == "g" and substance.molar_mass:
        top = _Unit("mol", top.size / substance.molar_mass)
    return _Unit(f"{top.dimension}/{_SIMPLE[below].dimension}", top.size / _SIMPLE[below].size)


def conversion(test: str, source: str | None, target: str | None) -> tuple[float, float] | None:
    """The factor and offset that take a test's values to another unit, or None where that is not known.

    Between mass and moles it is known only where the test's name says what is measured.
    """
    keys = unit_key(source), unit_key(target)
    if keys[0] == keys[1]:
        return 1.0, 0.0
    old, new = (_parse(key, test) if key else None for key in keys)
    if old is None or new is None or old.dimension != new.dimension:
        return None
    # Rounding makes a change of prefix exact.
    return float(f"{old.size / new.size:.12g}"), (old.zero - new.zero) / new.size


_HARMONISED = pl.Schema(
    dict.fromkeys(("code", "unit", "settled_code", "settled_unit"), pl.String())
    | dict.fromkeys(("factor", "offset"), pl.Float64())
)


def harmonise(tests: pl.DataFrame, names: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Give each test one unit, from the distinct `code` and `unit` of a lab table and their `rows`.

    A value becomes `value * factor + offset` in `settled_unit`, the test's commonest. Values in a unit that
    cannot be converted become a test of their own, with the unit in its `settled_code`. So do values without
    a unit, where the test has several. `names` says what each code measures, where the code does not.
    """
    units: dict[str, list[str | None]] = {}
    ordered = tests.sort("rows", "unit", descending=[True, False])
    for code, unit in ordered.select("code", "unit").iter_rows():
        units.setdefault(code, []).append(unit)
    rows = [
        (code, unit, *settled)
        for code, seen in units.items()
        for unit, settled in _settle(code, (names or {}).get(code) or code, seen).items()
    ]
    return pl.DataFrame(rows, schema=_HARMONISED, orient="row")


def _settle(
    code: str, name: str, units: list[str | None]
) -> dict[str | None, tuple[str, str | None, float, float]]:
    settled: dict[str | None, tuple[str, str | None, float, float]] = {}
    targets: dict[str, str] = {}
    for unit in units:
        if unit is None or unit_key(unit) is None:
            continue
        if not any(conversion(name, unit, target) for target in targets):
            targets[unit] = f"{code} [{unit.strip()}]" if targets else code
        target, step = next((t, step) for t in targets if (step := conversion(name, unit, t)))
        settled[unit] = (targets[target], target.strip(), *step)
    meanings = set(settled.values()) or {(code, None, 1.0, 0.0)}
    unstated = meanings.pop() if len(meanings) == 1 else (f"{code} [no unit]", None, 1.0, 0.0)
    return {unit: settled.get(unit, unstated) for unit in units}
