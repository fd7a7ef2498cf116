"""Clean records with the quirks of real ones, built without the product's simulator."""

from datetime import datetime

import numpy as np
import polars as pl

CODES = ["I10", "E119", "J189", "F329", "M545", "K219", "N390", "I509", "J449", "E785"]


def clinic(seed, patients=800):
    """A practice that grows steadily for ten years, and sees more pneumonia in winter."""
    random = np.random.default_rng(seed)
    ids = np.array([f"patient-{number:05}" for number in range(patients)])
    who = np.repeat(np.arange(patients), random.negative_binomial(2, 0.15, patients))
    size = len(who)
    days = 14_610 + 3650 * random.power(1.5, size)
    date = pl.Series((days * 86_400).astype(np.int64) * 1_000_000).cast(pl.Datetime("us"))
    codes = random.choice(CODES, size)
    codes[(days % 365.25 < 90) & (random.random(size) < 0.1)] = "J189"

    def level(sd):
        """Partly the patient's own, as real results are."""
        return sd * (0.8 * random.normal(size=patients)[who] + 0.6 * random.normal(size=size))

    hemoglobin = 13.5 + level(1.6)
    results = {
        "hemoglobin": hemoglobin.round(1),
        "hematocrit": (3 * hemoglobin + random.normal(0, 1, size)).round(1),
        "sodium": (140 + level(3)).round(),
        "ph": (7.4 + level(0.05)).round(2),
        "glucose": (100 * np.exp(level(0.3))).round(),
        "creatinine": np.where(who % 40 == 0, np.exp(1.7 + level(0.5)), np.exp(level(0.2))).round(2),
        "ferritin": (120 * np.exp(level(1.2))).round(),
        "base excess": level(4).round(),
        "eosinophils": (random.gamma(0.7, 3, size) * (random.random(size) < 0.6)).round(1),
        "pain score": random.binomial(10, 0.3, size),
    }
    events = pl.DataFrame({"patient_id": ids[who], "date": date})
    return {
        "patients": pl.DataFrame(
            {"patient_id": ids, "sex": random.choice(["F", "M"], patients)}
        ).with_columns(birth_date=datetime(1950, 1, 1)),
        "diagnoses": events.with_columns(code=codes, system=pl.lit("ICD10CM")),
        "labs": pl.concat(
            events.with_columns(test=pl.lit(test), value=values.astype(float))
            for test, values in results.items()
        ),
    }
