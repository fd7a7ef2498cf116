"""The report of a study, or of its model at another site."""

from phenoloom.report.page import Page
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.drift import drift_section
from phenoloom.studies.parts.groups import characteristics_section
from phenoloom.studies.parts.tracking import tracking_section
from phenoloom.studies.topics import findings, patient_sections, topic_sections
from phenoloom.studies.topics.methods import PAPER, methods


def page(result: ResultData) -> Page:
    patients = [
        patient_sections.subgroups(result),
        patient_sections.survival(result),
        characteristics_section(result),
    ]
    if result.applied:
        title, found = "Disease topics in new patients", findings.of_application(result)
        sections = [drift_section(result), topic_sections.shares_here(result), *patients]
    else:
        title, found = "Disease topics", findings.of_study(result)
        sections = [
            topic_sections.topics(result),
            topic_sections.reality(result),
            *patients,
            patient_sections.course(result),
            topic_sections.rivals(result),
        ]
    sections.append(tracking_section(result, "topics"))
    return Page(title, found, sections, methods(result), [PAPER])
