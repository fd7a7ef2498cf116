"""Which items of the TRIPOD+AI checklist (Collins et al., BMJ 2024) a report answers, in our own words."""

import polars as pl

from phenoloom.report.page import Table

_AUTHOR = "You"
# Item, subject, and who answers it: in a study's report, and in the report of `apply`.
_ITEMS = (
    ("1, 2", "A title and an abstract", _AUTHOR, _AUTHOR),
    ("3, 4", "Why the model is wanted, for whom, known inequalities, and the aim", _AUTHOR, _AUTHOR),
    ("5, 6a, 6c", "Where and when the data arose, and the treatments given", _AUTHOR, _AUTHOR),
    ("6b", "Who was eligible", "Who was studied", "Who was studied"),
    ("7", "How the data was prepared and checked", "Methods; data checks", "Methods; data checks"),
    ("8a", "What is predicted, and over what time", "Methods", "Methods"),
    ("8b, 8c, 9c", "Who judged outcomes and predictors, and whether blind", _AUTHOR, _AUTHOR),
    ("9a, 9b", "Which predictors, and when they were measured", "Methods", "The study's own report"),
    ("10", "Why the sample is large enough", _AUTHOR, _AUTHOR),
    ("11", "What was done about missing values", "Methods", "The study's own report"),
    (
        "12a-c",
        "The split, and how the model was built and tuned",
        "Methods; Settings",
        "The study's own report",
    ),
    (
        "12d, 23b",
        "Differences between hospitals or regions",
        "You, with apply at each",
        "You, with apply at each",
    ),
    ("12e", "The measures of performance", "Methods", "Methods"),
    ("12f, 24", "Any updating of the model", "Does not apply", "The prediction section, with --recalibrate"),
    ("12g, 22", "The model, so that others can compute it", "model/", "The study's model/"),
    ("13", "How rare outcomes were handled", "Methods", "The study's own report"),
    (
        "14",
        "Fairness",
        "Performance by group; any remedy is yours",
        "Performance by group; any remedy is yours",
    ),
    ("15", "What the model puts out, and its threshold", "The prediction section", "The prediction section"),
    ("16, 20c", "How test and training patients differ", _AUTHOR, "Does this data resemble the study's?"),
    ("17-19", "Ethics, funding, interests, protocol, sharing, patient involvement", _AUTHOR, _AUTHOR),
    ("20a", "The flow of patients", "Who was studied", "Who was studied"),
    (
        "20b",
        "The patients' characteristics",
        "In part: performance by group",
        "In part: performance by group",
    ),
    ("21", "Patients and cases in each analysis", "In part: the test set", "The prediction section"),
    ("23a", "Performance, with intervals", "The prediction section", "The prediction section"),
    ("25-27", "Interpretation, limits, and use in care", _AUTHOR, _AUTHOR),
)


def tripod_table(applied: bool) -> Table:
    rows = [(item, subject, answers[applied]) for item, subject, *answers in _ITEMS]
    return Table(
        "TRIPOD+AI: what this report answers, and what you must",
        pl.DataFrame(rows, ["Item", "Subject", "Answered by"], orient="row"),
        "Items are numbered as in Collins GS et al., TRIPOD+AI statement, BMJ 2024;385:e078378.",
        folded=True,
    )
