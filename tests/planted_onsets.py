"""A second simulator of onsets, which shares nothing with the package's: a ready table of made-up terms.

Terms come in families, each of a common word and rarer synonyms. Future cases use the first family more and
more. Notes after a diagnosis back-date `giveaway` by up to nine years. With `unequal`, those who will be
diagnosed have been followed for far longer than the rest.
"""

import numpy as np
import polars as pl

FAMILIES, SYNONYMS = 12, 10
END = 7000  # the data's last day


def term(family, synonym):
    return f"w{family:02d}_{synonym}"


def as_dates(days):
    return pl.Series(np.asarray(days, np.int32) + 11_000).cast(pl.Date)


def planted_onsets(patients, seed, prodrome=True, unequal=False):
    """Frames by table name."""
    rng = np.random.default_rng(seed)
    ids = pl.Series([f"person{seed}x{number:06d}" for number in range(patients)])
    age = rng.uniform(55, 80, patients)
    onset = (rng.weibull(2, patients) * 13_000 * np.exp((68 - age) / 30)).astype(int)
    start = rng.integers(0, 1200, patients)
    end = np.minimum(END, start + 1500 + rng.exponential(20_000, patients).astype(int))
    if unequal:
        start = np.where(onset < end, start, start + rng.uniform(0, 0.6, patients) * (end - start)).astype(
            int
        )

    who = np.repeat(np.arange(patients), rng.poisson((end - start) / 110))
    day = rng.integers(start[who], end[who] + 1)
    family = rng.integers(1, FAMILIES, len(who))
    rising = 0.5 * np.exp(-np.abs(onset[who] - day) / 1800) * prodrome
    family[rng.random(len(who)) < 0.04 + rising] = 0
    weights = 0.6 ** np.arange(SYNONYMS)
    words = pl.Series([term(each, synonym) for each in range(FAMILIES) for synonym in range(SYNONYMS)])

    def mentions(chosen, **columns):
        return pl.DataFrame({"patient_id": ids[who[chosen]], "date": as_dates(day[chosen]), **columns})

    notes = np.arange(len(who)).repeat(4)
    said = words[family[notes] * SYNONYMS + rng.choice(SYNONYMS, len(notes), p=weights / weights.sum())]
    later = np.flatnonzero(day > onset[who])
    backdated = as_dates(onset[who[later]] - rng.integers(30, 3300, len(later)))
    terms = [mentions(notes, term=said), mentions(later, term="giveaway", occurrence_date=backdated)]

    cases = np.flatnonzero((onset > start) & (onset + 20 <= end))
    coded = np.flatnonzero(rng.random(len(who)) < 0.6)
    diagnoses = [
        mentions(coded, code=rng.choice(["I10", "E119", "J449", "M545", "K219", "F329"], len(coded))),
        *(
            pl.DataFrame({"patient_id": ids[cases], "date": as_dates(onset[cases] + delay), "code": "G309"})
            for delay in (0, 20)
        ),
    ]
    people = {
        "patient_id": ids,
        "birth_date": as_dates(-age * 365.25),
        "sex": rng.choice(["F", "M"], patients),
        "start_date": as_dates(start),
        "end_date": as_dates(end),
    }
    return {
        "patients": pl.DataFrame(people),
        "diagnoses": pl.concat(diagnoses).with_columns(system=pl.lit("ICD10CM")),
        "terms": pl.concat(terms, how="diagonal")
        .unique(maintain_order=True)
        .with_columns(sentiment=pl.lit("present")),
    }
