"""The report's opening sentences."""

from typing import Any

from phenoloom.report.page import Finding
from phenoloom.report.wording import counted, estimate, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.drift import drift_findings
from phenoloom.studies.parts.prediction_report import prediction_findings
from phenoloom.studies.parts.subgroups import subgroups_finding
from phenoloom.studies.parts.tracking import tracking_finding


def findings(result: ResultData) -> list[Finding]:
    detection = _detection(result) if "detection" in result.facts else []
    if result.applied:
        rest = [*([] if detection else [_scored(result)]), *drift_findings(result), _inherited(result)]
    else:
        rest = [*([] if detection else [_clustered(result)]), subgroups_finding(result)]
    return list(filter(None, [*detection, *rest, tracking_finding(result, "subgroup")]))


def _detection(result: ResultData) -> list[Finding | None]:
    facts = result.facts["detection"]
    if not (found := prediction_findings(result, facts["outcome"])):
        return []
    if result.metrics["auc_low"] <= 0.5:
        return [*found, _paper(result)]
    rest = [_finer_clusters(facts), _at_threshold(result), _paper(result)]
    return [found[0], _give_away(facts["give_aways"]), *found[1:], *rest]


def _finer_clusters(facts: dict[str, Any]) -> Finding | None:
    if not facts["decorrelated"]:
        return None
    return Finding(
        f"In training, the plain clusters showed the outcome less well, so the risk comes from {facts['k']} "
        "finer ones. With a risk learned for each, it is close to a supervised model, and no sign that cases "
        "form a cluster.",
        "caution",
    )


def _give_away(names: list[str]) -> Finding | None:
    if not names:
        return None
    return Finding(
        f"This may be too good to be true: {listing(f'“{name}”' for name in names)} may give the outcome away. "
        "Check whether it is a record or a consequence of the diagnosis.",
        "caution",
    )


def _at_threshold(result: ResultData) -> Finding | None:
    if "operating_point" not in result.tables:
        return None
    point = {row["measure"]: row for row in result.tables["operating_point"].iter_rows(named=True)}
    if point["sensitivity"]["value"] is None:
        return None
    said = {name: estimate(row["value"], row["low"], row["high"], ".0%") for name, row in point.items()}
    threshold = 100 * result.facts["detection"]["threshold"]
    majority = point["majority_rate"]["value"]
    return Finding(
        f"Flagging a risk of {threshold:.2g}% or more finds {said['sensitivity']} of "
        f"the cases and clears {said['specificity']} of the others; {said['ppv']} of those flagged are cases. Accuracy "
        f"is {said['accuracy']}, against {majority:.0%} for giving everyone the commoner answer"
        + (": finding cases costs accuracy." if point["accuracy"]["value"] < majority else ".")
    )


def _paper(result: ResultData) -> Finding | None:
    if "paper_accuracy" not in result.tables:
        return None
    tried = result.tables["paper_accuracy"].filter(split="test").drop_nulls("accuracy")
    if tried.is_empty():
        return None
    best = tried.sort("accuracy", descending=True, maintain_order=True).row(0, named=True)
    text = (
        f"The paper's rule of one answer for each cluster is at best {best['accuracy']:.1%} accurate, with "
        f"{best['k']} clusters"
    )
    if best["accuracy_low"] > best["majority_rate"]:
        return Finding(f"{text}; the commoner answer for everyone is {best['majority_rate']:.1%} accurate.")
    found = f"{best['sensitivity']:.0%} of the cases" if best["sensitivity"] else "no case at all"
    return Finding(
        f"{text}. That is no sign of detection: the commoner answer for everyone is {best['majority_rate']:.1%} "
        f"accurate, and the rule finds {found}.",
        "caution",
    )


def _clustered(result: ResultData) -> Finding:
    names = [f"“{result.name('subgroup', number)}”" for number in result.names["subgroup"]]
    features = counted(result.tables["features"].height, "feature")
    return Finding(f"On {features}, the patients fall into {len(names)} clusters: {listing(names)}.")


def _scored(result: ResultData) -> Finding:
    risk = (
        f", and given a risk of {result.facts['detection']['outcome']}" if "detection" in result.facts else ""
    )
    unchecked = " The risks could not be validated here." if risk else ""
    return Finding(
        f"The patients were placed in the model's {result.metrics['subgroups']} subgroups{risk}.{unchecked}"
    )


def _inherited(result: ResultData) -> Finding | None:
    if result.metrics["stable"]:
        return None
    return Finding(
        "The model's subgroups were not stable in its own study: they only slice a continuum.", "caution"
    )
