"""What each study claims, and how far its own checks bear it out."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from phenoloom.report.wording import estimate, p_value
from phenoloom.results.data import ResultData
from phenoloom.studies.topics.recurrence import RECURS

VERDICTS = ("Holds", "Holds in part", "Does not hold")
HOLDS, IN_PART, FAILS = range(3)

# What each study predicts from, and what it cuts into subgroups.
_PREDICTIONS = {
    "journeys": "The first hours of a stay predict death",
    "signatures": "The signatures predict {}",
    "screen": "Clusters of labs detect {}",
    "onset": "Earlier records predict the onset of {}",
}
_SUBGROUPS = {"topics": "subgroups by topic", "journeys": "kinds of stay", "screen": "clusters of labs"}
_CHECKS = {
    "topics": "recurring in separate halves of the patients, with diseases that meet more often than by chance",
    "signatures": "recurring in separate halves of the patients, and being more than one variable or a record's length",
}


class Claim(NamedTuple):
    verdict: int
    study: str
    claim: str
    evidence: str
    figure: str = ""  # the number to quote with the claim


def claims(studies: Mapping[str, ResultData]) -> list[Claim]:
    """The most trustworthy first. At equal verdicts, a test on held-out patients outranks stability."""
    checks = (_prediction, _factors, _subgroups, _survival)
    found = [claim for check in checks for result in studies.values() for claim in check(result)]
    return sorted(found, key=lambda claim: claim.verdict)


def _prediction(result: ResultData) -> Iterator[Claim]:
    metrics = result.metrics
    if metrics.get("auc") is None:
        return
    figure = f"AUC {estimate(metrics['auc'], metrics['auc_low'], metrics['auc_high'])}"
    evidence = f"{figure} on held-out patients"
    floor = result.tables["performance"].filter(role="floor").head(1).to_dicts()
    beats_floor = bool(floor) and (floor[0]["gain_low"] or 0) > 0
    if floor:
        how = "against" if beats_floor else "which is not clearly better than"
        evidence += f", {how} {floor[0]['auc']:.2f} for age and sex alone"
    verdict = FAILS if metrics["auc_low"] <= 0.5 else HOLDS if beats_floor else IN_PART
    outcome = result.facts.get("detection", result.facts).get("outcome") or "the outcome"
    claim = _PREDICTIONS[result.study].format(outcome.removeprefix("@"))
    yield Claim(verdict, result.study, claim, evidence, figure)


def _factors(result: ResultData) -> Iterator[Claim]:
    total, stable = result.metrics.get("factors"), result.metrics.get("stable_factors")
    if total and stable is not None:
        # For topics, `stable` also speaks of the subgroups, which have a claim of their own.
        holds = (
            result.metrics["recurrence"] >= RECURS if result.study == "topics" else result.metrics["stable"]
        )
        verdict = FAILS if not stable else HOLDS if holds else IN_PART
        which = f"{stable:,} of the" if 0 < stable < total else "The"
        claim = (
            f"{which} {total:,} {result.study} {'is a real pattern' if stable == 1 else 'are real patterns'}"
        )
        passed = "All" if stable == total else f"{stable:,}" if stable else "None"
        yield Claim(verdict, result.study, claim, f"{passed} passed the checks: {_CHECKS[result.study]}")


def _subgroups(result: ResultData) -> Iterator[Claim]:
    if total := result.metrics.get("subgroups"):
        verdict, evidence = FAILS, "They fail the checks of stability"
        if result.metrics.get("stable"):
            verdict, evidence = HOLDS, "They pass the checks of stability"
            if not result.facts["subgroups"]["distinct"]:
                verdict, evidence = (
                    IN_PART,
                    "They are stable, but nothing marks a border between some of them",
                )
        claim = f"The {total} {_SUBGROUPS.get(result.study, 'subgroups')} are distinct"
        yield Claim(verdict, result.study, claim, evidence)


def _survival(result: ResultData) -> Iterator[Claim]:
    if (p := result.metrics.get("survival_p")) is not None:
        verdict = FAILS if p >= 0.05 else HOLDS if result.metrics.get("stable") else IN_PART
        evidence = f"Cox model adjusted for age and sex, {p_value(p)}"
        if verdict == IN_PART:
            evidence += ", but the subgroups are not stable"
        yield Claim(
            verdict, result.study, f"Survival differs between the {_SUBGROUPS[result.study]}", evidence
        )
