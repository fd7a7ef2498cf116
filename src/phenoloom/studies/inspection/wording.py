"""The store's terms, as the terminal and the report explain them."""

TIME_KINDS = {
    "calendar": "Times are calendar dates.",
    "shifted": "Dates were shifted for each patient, so calendar time means nothing.",
    "relative": "Time counts from each patient's own day 0.",
    "none": "Events have no times.",
}
MATCHES = {
    "exact": "Listed",
    "stem": "Stem whose children agree",
    "ambiguous": "Ambiguous stem",
    "parent": "Takes its parent's group",
    "own": "No group",
}
