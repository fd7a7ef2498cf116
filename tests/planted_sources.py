"""A second simulation of sources, built unlike the package's own.

Sources switch on part-way through a record, share variables, and lie among unrelated codes that are commoner
than theirs. Drugs are mentions without an end, and half of the labs are log-normal.
"""

from datetime import datetime

import numpy as np
import polars as pl


def planted(patients=1500, sources=5, noise_codes=40, strength=1.0, seed=0):
    """Plain tables, labels that sources 0 and 1 drive, and each source's variables."""
    random = np.random.default_rng(seed)
    length = random.uniform(4, 12, patients) * 365
    level = (random.random((patients, sources)) < random.uniform(0.08, 0.3, sources)) * strength
    level = level * random.uniform(0.6, 1.6, level.shape)
    onset = length[:, None] * random.uniform(-0.5, 0.6, level.shape)
    ids = np.array([f"patient{number}" for number in range(patients)])

    def time(days):
        return pl.Series(np.datetime64(datetime(2005, 1, 1), "us") + np.floor(days).astype("timedelta64[D]"))

    def draw(per_year):
        rows = np.repeat(np.arange(patients), random.poisson(per_year * length / 365))
        return rows, length[rows] * random.random(len(rows))

    def active(rows, days, source):
        return level[rows, source] * (days > onset[rows, source])

    def frame(rows, days, **columns):
        return pl.DataFrame({"patient_id": ids[rows], "date": time(days)}).with_columns(**columns)

    def thinned(source, background, extra):
        rows, days = draw(most := background + 1.6 * extra * strength)
        kept = random.random(len(rows)) * most < background + extra * active(rows, days, source)
        return rows[kept], days[kept]

    truth, codes, labs, drugs = [set() for _ in range(sources)], [], [], []
    for source in range(sources):
        for number in range(4):  # the fourth code is also the next source's first
            code = f"s{(3 * source + number) % (3 * sources)}"
            codes.append(frame(*thinned(source, 0.02, random.uniform(0.5, 2)), code=pl.lit(code)))
            truth[source].add(f"local:{code}")
        drugs.append(frame(*thinned(source, 0.02, 2), drug=pl.lit(f"drug{'abcdefghijkl'[source]}")))
        truth[source].add(f"drug:drug{'abcdefghijkl'[source]}")
    for test in range(2 * sources + 6):
        rows, days = draw(random.uniform(0.4, 1.5))
        value = random.normal(0, 0.5, patients)[rows] + random.normal(0, 0.8, len(rows))
        if test < 2 * sources:
            value += (-1) ** (test // 3) * 2 * active(rows, days, test // 2)
            truth[test // 2].add(f"lab:t{test}")
        labs.append(
            frame(rows, days, test=pl.lit(f"t{test}"), value=np.exp(value / 3) if test % 2 else 50 + value)
        )
    codes += [frame(*draw(0.5 / (1 + n) ** 0.7), code=pl.lit(f"n{n}")) for n in range(noise_codes)]

    people = pl.DataFrame({"patient_id": ids, "age": random.integers(30, 75, patients)}).with_columns(
        sex=pl.Series(random.choice(["F", "M"], patients)), start_date=time(0 * length), end_date=time(length)
    )
    everyone, day = np.arange(patients), 0.8 * length
    odds = -2 + 2.2 * active(everyone, day, 0) + 1.8 * active(everyone, day, 1)
    labels = frame(everyone, day, label=(odds + random.logistic(size=patients) > 0).astype(int))
    diagnoses = pl.concat(codes).with_columns(system=pl.lit("local"))
    tables = {
        "patients": people,
        "diagnoses": diagnoses,
        "labs": pl.concat(labs),
        "medications": pl.concat(drugs),
    }
    return tables, labels, truth


def recovered(loadings, truth):
    """The share of planted variables that lead their source's signature, and each source's factor."""
    ranked = loadings.sort(pl.col("weight").abs(), descending=True).group_by("factor").agg("variable").rows()
    best = [
        max((len(source & set(order[: len(source)])), factor) for factor, order in ranked) for source in truth
    ]
    return sum(found for found, _ in best) / sum(map(len, truth)), [factor for _, factor in best]
