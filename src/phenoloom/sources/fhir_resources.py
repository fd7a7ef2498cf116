"""FHIR R4 resources as rows of the plain tables."""

import base64
import html
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from phenoloom.sources.feed import NOTICE, OMIT, REJECT
from phenoloom.sources.fhir_json import Entry, Json, at, objects, text

type Row = dict[str, str | None]

# A row's reference to a Medication, which may come later or in another file.
MEDICATION = "#medication"
# States in which a resource records something that did not happen, or is not so.
_VOID = (
    "entered-in-error",
    "refuted",
    "cancelled",
    "not-done",
    "not-taken",
    "draft",
    "planned",
    "intended",
    "preparation",
)
_DOUBTFUL = ("unconfirmed", "provisional", "differential")
_KINDS = dict.fromkeys(("IMP", "ACUTE", "NONAC"), "inpatient") | {"EMER": "emergency", "AMB": "outpatient"}
_INTENSIVE = re.compile(r"(?i:(intensive|critical|coronary) care)|\b[A-Z]{0,2}ICU\b")
_TARGET = re.compile(r"(?:^|/)([A-Z][A-Za-z]+)/([^/]+)(?:/_history/[^/]+)?$")
# The first system that a concept has a code in is read: ICD has groups, and the others are public.
_ICD = r"icd-?(9|10)|113883\.6\.(3|4|90|103|104)$"  # by name, or by HL7's number
_SYSTEMS = [re.compile(name, re.IGNORECASE) for name in (_ICD, "loinc|rxnorm|cpt|hcpcs", "snomed", "")]


def own_id(resource: Json, url: str | None) -> str | None:
    return text(resource, "id") or (url and url.removeprefix("urn:uuid:"))


def identifier(node: object) -> str | None:
    """How a conditional reference names what has this identifier."""
    value = text(node, "value")
    return value and f"?identifier={text(node, 'system') or ''}|{value}"


def target(entry: Entry, reference: object, kind: str) -> str | None:
    """The id, or else the `identifier`, of what a reference names. None if that is of another kind."""
    if reference is None:
        return None
    link = text(reference, "reference")
    if link is None:
        return identifier(at(reference, "identifier")) if text(reference, "type") in (None, kind) else None
    if entry.siblings and link in entry.siblings:
        sibling = entry.siblings[link]
        return own_id(sibling, link) if sibling.get("resourceType") == kind else None
    return _linked(link, kind)


@lru_cache(maxsize=4096)
def _linked(link: str, kind: str) -> str | None:
    if "?" in link:
        return link.removeprefix(kind) if link.startswith(f"{kind}?") else None
    if found := _TARGET.search(link):
        return found[2] if found[1] == kind else None
    return None if link.startswith("#") else link.removeprefix("urn:uuid:")


def _coding(concept: object) -> Json:
    codings = objects(concept, "coding")
    if len(codings) == 1:
        return codings[0]
    coded = [coding for coding in codings if text(coding, "code")]
    ranked = (coding for name in _SYSTEMS for coding in coded if name.search(text(coding, "system") or ""))
    return next(ranked, codings[0] if codings else {})


def concept_name(concept: object) -> str | None:
    coding = _coding(concept)
    return text(coding, "display") or text(concept, "text") or text(coding, "code")


def _coded(concept: object) -> Row:
    """A concept without a code is known by its words."""
    coding = _coding(concept)
    if code := text(coding, "code"):
        label = text(coding, "display") or text(concept, "text")
        return {"code": code, "system": text(coding, "system"), "label": label}
    return {"code": text(concept, "text") or text(coding, "display"), "system": "local"}


def _time(resource: Json, *elements: str) -> str | None:
    """The first of some elements that holds a time, or a period's start."""
    for element in elements:
        for suffix in ("DateTime", "Instant", ""):
            if type(time := resource.get(element + suffix)) is str and time:
                return time
        if time := text(resource, element + "Period", "start"):
            return time
    return None


def _patient(entry: Entry) -> Iterator[Row]:
    patient = entry.resource
    races = [
        item for item in objects(patient, "extension") if (text(item, "url") or "").endswith("us-core-race")
    ]
    yield {
        "patient_id": own_id(patient, entry.url),
        "birth_date": text(patient, "birthDate"),
        "sex": text(patient, "gender"),
        "race": text(races, "extension", "valueCoding", "display") or text(races, "extension", "valueString"),
        "death_date": text(patient, "deceasedDateTime"),
        "died": text(patient, "deceasedBoolean"),
    }


def _encounter(entry: Entry) -> Iterator[Row]:
    visit = entry.resource
    described = " ".join(
        concept_name(item) or "" for name in ("type", "serviceType") for item in objects(visit, name)
    )
    kind = text(visit, "class", "code")
    left_for = text(visit, "hospitalization", "dischargeDisposition", "coding", "code")
    yield {
        "visit_id": own_id(visit, entry.url),
        "start": text(visit, "period", "start"),
        "end": text(visit, "period", "end"),
        "kind": "icu" if _INTENSIVE.search(described) else _KINDS.get(kind or "", kind),
        "died": left_for and str(left_for.lower() in ("exp", "20", "died")),
    }


def _condition(entry: Entry) -> Iterator[Row]:
    condition = entry.resource
    doubtful = _verification(condition) in _DOUBTFUL
    yield _coded(condition.get("code")) | {
        "date": _time(condition, "onset", "recordedDate"),
        NOTICE: "provisional or unconfirmed: loaded" if doubtful else None,
    }


def _verification(resource: Json) -> str | None:
    status = resource.get("verificationStatus")
    if status is None or type(status) is str:  # a plain code, as before R4
        return status
    return text(status, "coding", "code") or text(status, "text")


def _procedure(entry: Entry) -> Iterator[Row]:
    yield _coded(entry.resource.get("code")) | {"date": _time(entry.resource, "performed")}


def _result(part: Json) -> Row:
    concept = _coded(part.get("code"))
    row = {"test": concept["code"], "label": concept.get("label")}
    if quantity := part.get("valueQuantity"):
        row["value"], row["comparator"] = text(quantity, "value"), text(quantity, "comparator")
        row["unit"] = text(quantity, "code") or text(quantity, "unit")
    else:
        words = (text(part, name) for name in ("valueString", "valueInteger", "valueBoolean"))
        row["value"] = next(filter(None, words), None) or concept_name(part.get("valueCodeableConcept"))
    if normal := part.get("referenceRange"):
        row["low"], row["high"] = text(normal, "low", "value"), text(normal, "high", "value")
    row["flag"] = text(part, "interpretation", "coding", "code")
    return row


def _observation(entry: Entry) -> Iterator[Row]:
    """A row for each component, such as the two of a blood pressure, and one for any value of its own."""
    own = _result(entry.resource)
    results = [_result(part) for part in objects(entry.resource, "component")]
    date = _time(entry.resource, "effective", "issued")
    for result in results if results and own["value"] is None else [own, *results]:
        result["date"] = date
        yield result


def _medication(entry: Entry) -> Iterator[Row]:
    order, reference = entry.resource, at(entry.resource, "medicationReference")
    link = text(reference, "reference")
    contained = [item for item in objects(order, "contained") if f"#{text(item, 'id')}" == link]
    concept = at(order, "medicationCodeableConcept") or at(contained, "code")
    concept = concept or at((entry.siblings or {}).get(link or ""), "code")
    period = at(order, "effectivePeriod") or at(
        order, "dosageInstruction", "timing", "repeat", "boundsPeriod"
    )
    period = period or at(order, "dispenseRequest", "validityPeriod")
    yield {
        "drug": concept_name(concept) or text(reference, "display"),
        MEDICATION: None if concept else target(entry, reference, "Medication"),
        "date": text(period, "start")
        or _time(order, "effective", "authoredOn", "whenHandedOver", "dateAsserted"),
        "end": text(period, "end"),
    }


def _document(entry: Entry) -> Iterator[Row]:
    """One note: a document's attachments are the same content in several formats."""
    document = entry.resource
    inline = [item for item in objects(document, "content") if text(item, "attachment", "data")]
    by_type = {
        (text(item, "attachment", "contentType") or "text/plain").lower(): item for item in reversed(inline)
    }
    kind = next((kind for prefix in ("text/plain", "html") for kind in by_type if prefix in kind), None)
    date = text(document, "date") or text(document, "content", "attachment", "creation")
    row = {"date": date or text(document, "context", "period", "start")}
    if kind is None:
        yield row | {OMIT: "document holds no plain text or HTML of its own"}
        return
    try:
        yield row | {"text": _decoded(text(by_type[kind], "attachment", "data") or "", kind)}
    except ValueError, LookupError:
        yield row | {REJECT: "attachment is not base64 text in the encoding that it names"}


def _decoded(data: str, content_type: str) -> str:
    charset = re.search(r'charset="?([\w-]+)', content_type)
    note = base64.b64decode("".join(data.split()), validate=True).decode(
        charset[1] if charset else "utf-8-sig"
    )
    if "html" not in content_type:
        return note
    lines = re.sub(r"(?i)<(br|/p|/div|/li|/tr|/h\d)\b[^<>]*>", "\n", note)
    return html.unescape(re.sub(r"<[^<>]*>", "", lines))


_READERS: dict[str, tuple[str, Callable[[Entry], Iterator[Row]]]] = {
    "Patient": ("patients", _patient),
    "Encounter": ("visits", _encounter),
    "Condition": ("diagnoses", _condition),
    "Procedure": ("procedures", _procedure),
    "Observation": ("labs", _observation),
    "DocumentReference": ("notes", _document),
    **{
        f"Medication{kind}": ("medications", _medication)
        for kind in ("Request", "Statement", "Administration", "Dispense")
    },
}
TABLE_OF = {kind: table for kind, (table, _) in _READERS.items()}


def rows_of(entry: Entry, kind: str) -> Iterator[Row]:
    """The rows of a resource whose type is in `TABLE_OF`."""
    shared = {} if kind == "Patient" else _event(entry)
    for row in _READERS[kind][1](entry):
        yield shared | row


def _event(entry: Entry) -> Row:
    """What all events share: their patient, their visit, and whether they are void."""
    resource = entry.resource
    visit = resource.get("encounter") or at(resource, "context", "encounter") or resource.get("context")
    subject = resource.get("subject")
    row = {"patient_id": target(entry, subject, "Patient"), "visit_id": target(entry, visit, "Encounter")}
    for state in (resource.get("status"), resource.get("docStatus"), _verification(resource)):
        if state in _VOID:
            return row | {OMIT: f"voided record: {state}"}
    if resource.get("doNotPerform") is True:
        row[OMIT] = "order not to give the drug"
    elif row["patient_id"] is None:
        row[REJECT] = "subject is missing, or is not a patient"
    return row
