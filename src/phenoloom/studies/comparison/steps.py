"""Matching two results, from their public tables alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from phenoloom.evaluate.replication import Kind, Verdict, replication
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.runtime.shards import working
from phenoloom.settings.tools import CompareSettings
from phenoloom.studies.result import Result
from phenoloom.studies.running import finished

_FEWEST_VARIABLES = 4
# A pattern with less of its squared weight than this on the variables of both results cannot be looked for.
LEAST_SHARED = 0.5
# Each kind of pattern: its table, and the columns of its number, its variable and its weight.
_KINDS: dict[str, tuple[str, list[pl.Expr]]] = {
    "factor": ("loadings", [pl.col("factor"), pl.col("variable"), pl.col("weight")]),
    "subgroup": ("profiles", [pl.col("subgroup"), pl.col("variable"), pl.col("value")]),
    "cluster": ("term_clusters", [pl.col("cluster"), pl.col("term"), pl.lit(1.0)]),
}


@dataclass(frozen=True)
class _Patterns:
    numbers: Array
    variables: Array
    weights: Array  # patterns x variables, with 0 for nothing unusual


def compare(first: Result, second: Result, settings: CompareSettings) -> Result:
    if first.applied or second.applied:
        raise InputError(
            "A result of `apply` has no patterns of its own. Run the study on that data, and compare its result."
        )
    draft, rows = Draft("compare", settings), []
    with working(settings):
        for results in _pairs(first, second):
            study = " and ".join(dict.fromkeys(result.study for result in results))
            for kind, (table, _) in _KINDS.items():
                if all(table in result.tables and result.tables[table].height for result in results):
                    with draft.part(f"The {kind}s of {study}"):
                        rows += [{"study": study, **row} for row in _matches(kind, results, settings.seed)]
                        if kind == "subgroup" and not all(result.metrics.get("stable") for result in results):
                            draft.warn(
                                f"The subgroups of {study} were not stable in both results. Two cuts through "
                                "the same continuum match each other, and that does not make them real groups."
                            )
    if not rows:
        raise InputError(
            f"These results (of {first.study} and {second.study}) have no factors or subgroups over the same "
            "variables. Compare two results of one study, with the same --grouping and the same names for tests."
        )
    matches = draft.table("matches", pl.DataFrame(rows, schema_overrides={"stable": pl.Boolean}))
    for side, suffix in (("first", ""), ("second", "_in_second")):
        verdicts = matches.filter(result=side)["verdict"]
        for verdict in ("replicated", "split", "merged", "not found"):
            draft.metrics[verdict.replace(" ", "_") + suffix] = int((verdicts == verdict).sum())
    if first.summary["data"] == second.summary["data"]:
        draft.warn(
            "Both results come from the same dataset. Unless their cohorts are apart, this is no replication."
        )
    return Result.of(finished(draft, "compare", first=first.folder, second=second.folder))


def _pairs(first: Result, second: Result) -> Iterator[tuple[ResultData, ResultData]]:
    """A result of `discover` is compared study by study."""
    if not first.studies and not second.studies:
        yield first, second
        return
    left, right = (result.studies or {result.study: result} for result in (first, second))
    yield from ((left[name], right[name]) for name in left if name in right)


def _nature(kind: str, result: ResultData) -> Kind:
    """Topics, their subgroups and term clusters are sets of variables. The other patterns have signs."""
    if kind == "cluster" or result.facts.get("weights") in ("ratio", "probability"):
        return "topic"
    return "source" if kind == "factor" else "profile"


def _patterns(kind: str, result: ResultData) -> _Patterns:
    table, columns = _KINDS[kind]
    number, variable, weight = result.tables[table].select(columns).drop_nulls()
    numbers, rows = np.unique(number.to_numpy(), return_inverse=True)
    weights = np.zeros((len(numbers), variable.n_unique()))
    weights[rows, variable.rank("dense").to_numpy() - 1] = weight.to_numpy()
    if _nature(kind, result) == "topic" and kind != "cluster":
        if kind == "factor":  # Damp the largest weights.
            weights = np.log1p(weights) if result.facts["weights"] == "ratio" else np.sqrt(weights)
        # What all have in common would match anything, and in a subgroup it follows the site's mix of patients.
        weights -= np.quantile(weights, 0.5, axis=0, method="lower")
    return _Patterns(numbers, variable.unique().sort().to_numpy(), weights)


def _matches(kind: str, results: tuple[ResultData, ResultData], seed: int) -> list[dict[str, Any]]:
    patterns = [_patterns(kind, result) for result in results]
    common, *columns = np.intersect1d(patterns[0].variables, patterns[1].variables, return_indices=True)
    if len(common) < _FEWEST_VARIABLES:
        raise Unsupported("The two results have almost no variables in common.")
    shared = [each.weights[:, kept] for each, kept in zip(patterns, columns, strict=True)]
    natures = {_nature(kind, result) for result in results}
    nature: Kind = "source" if "source" in natures else "profile" if "profile" in natures else "topic"
    verdicts = replication(shared[0], shared[1], nature, seed)
    rows = []
    for own, side in enumerate(("first", "second")):
        covered = (shared[own] ** 2).sum(axis=1) / (patterns[own].weights ** 2).sum(axis=1).clip(1e-300)
        for number, found, share in zip(patterns[own].numbers.tolist(), verdicts[own], covered, strict=True):
            names = {"kind": kind, "result": side, "number": number, "name": results[own].name(kind, number)}
            names["stable"] = results[own].metrics.get("stable") if kind == "subgroup" else None
            rows.append(names | _columns(found, share, kind, results[1 - own], patterns[1 - own].numbers))
    return rows


def _columns(found: Verdict, shared: float, kind: str, other: ResultData, numbers: Array) -> dict[str, Any]:
    matches = numbers[list(found.matches)].tolist()
    return {
        "verdict": found.verdict if shared >= LEAST_SHARED else "not found",
        "match": matches[0],
        "match_names": "; ".join(other.name(kind, number) for number in matches),
        "similarity": float(found.similarity),
        "chance": float(found.chance),
        "p": float(found.p),
        "shared": float(shared),
    }
