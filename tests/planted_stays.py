"""Token sequences and stays with known groups, built in another way than the package's simulator."""

from datetime import datetime

import numpy as np
import polars as pl

START = datetime(2015, 1, 1)


def grouped_sequences(count=600, groups=5, tokens=300, length=200, strength=1.0, seed=0):
    """Token lists, and each one's group. Groups tilt a Zipf law, and each sequence has tastes of its own."""
    rng = np.random.default_rng(seed)
    group = rng.integers(groups, size=count)
    tilt = strength * rng.normal(size=(groups, tokens)) * (rng.random((groups, tokens)) < 0.3)
    chances = np.exp(tilt[group] + 0.5 * rng.normal(size=(count, tokens))) / np.arange(3, tokens + 3)
    lengths = np.maximum(5, rng.lognormal(np.log(length) - 0.25, 0.7, count)).astype(int)
    names = np.array([f"t{number}" for number in range(tokens)])
    lists = [rng.choice(names, n, p=p / p.sum()).tolist() for n, p in zip(lengths, chances, strict=True)]
    return lists, group


def synonym_sequences(count=2000, concepts=100, synonyms=5, length=100, seed=0):
    """Lists of terms such as `c7/2`, the third word for concept 7. A topic lasts for about twenty terms."""
    rng = np.random.default_rng(seed)
    topics = max(4, concepts // 4)
    chances = rng.dirichlet(np.full(concepts, 0.05), topics) / np.arange(5, concepts + 5) ** 0.5
    cumulative = np.cumsum(chances / chances.sum(axis=1, keepdims=True), axis=1)
    topic = rng.integers(topics, size=count * length)[np.cumsum(rng.random(count * length) < 0.05)]
    concept = np.searchsorted(
        (cumulative + np.arange(topics)[:, None]).ravel(), topic + rng.random(len(topic))
    )
    word = np.minimum(rng.geometric(0.5, len(topic)), synonyms) - 1
    names = np.array([[f"c{c}/{w}" for w in range(synonyms)] for c in range(concepts)], object)
    return names[concept % concepts, word].reshape(count, length).tolist()


def neighbour_precision(terms, vectors, synonyms=5):
    """The share of each term's nearest neighbours, as many as it has synonyms, that are its synonyms."""
    concept = np.unique([term.split("/")[0] for term in terms], return_inverse=True)[1]
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = unit @ unit.T
    np.fill_diagonal(cosines, -1)
    nearest = np.argpartition(-cosines, synonyms - 1, axis=1)[:, : synonyms - 1]
    return float(np.mean(concept[nearest] == concept[:, None]))


def stays_of_counts(means, seed=0):
    """Plain tables of four-day stays, from stays x drugs of mean counts."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(means)
    stay, drug = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
    ids = pl.Series([f"{number:05}" for number in range(len(means))])
    when = pl.select(START + pl.duration(minutes=pl.Series(rng.integers(1, 5760, len(stay))))).to_series()
    return {
        "visits": pl.DataFrame(
            {"patient_id": ids, "start": START, "end": START.replace(day=5), "kind": "icu"}
        ),
        "medications": pl.DataFrame(
            {"patient_id": ids[stay], "date": when, "drug": _drugs(means.shape[1])[drug]}
        ),
    }


def _drugs(count):
    return pl.Series(["".join("bdklmnprst"[int(digit)] + "a" for digit in f"{n:03}") for n in range(count)])


def planted_stays(patients=400, pathways=3, events=150, tests=20, drugs=40, strength=1.0, seed=0):
    """Plain tables, and each visit's pathway. With no pathways, stays vary along two gradients.

    A pathway moves some results and favours some drugs. Half of the stays, at random, are on a monitor that
    reports five vital signs at a time. Every fifth patient returns. Death follows a hidden severity.
    """
    rng, structure = np.random.default_rng(seed), np.random.default_rng(pathways + tests)
    patient = np.r_[np.arange(patients), np.arange(0, patients, 5)]
    stays = len(patient)
    pathway = rng.integers(max(pathways, 1), size=stays)
    place = np.eye(pathways)[pathway] if pathways else 0.5 * rng.normal(size=(stays, 2))
    effects = strength * structure.choice([-1.5, 0, 0, 0, 1.5], (place.shape[1], tests + drugs))
    severity = rng.normal(size=stays)
    level = place @ effects + 0.4 * rng.normal(size=(stays, tests + drugs))
    level[:, :6] += 0.7 * severity[:, None]
    start = 24 * (rng.integers(300, size=stays) + 400 * (np.arange(stays) >= patients)) + 9.5
    hours = np.round(rng.lognormal(np.log(100), 0.5, stays))
    died = (rng.random(stays) < 1 / (1 + np.exp(1.6 - 1.8 * severity))) & ~(np.arange(stays) % 5 == 0)
    ids = pl.Series([f"person-{number:06}" for number in patient])
    visit_ids = pl.Series([f"visit-{number:06}" for number in range(stays)])

    def at(offsets):
        return pl.select(START + pl.duration(minutes=pl.Series(np.round(60 * offsets)).cast(int))).to_series()

    def drawn(means):
        counts = rng.poisson(means * hours[:, None] / 113)
        stay, kind = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
        return (
            stay,
            kind,
            {"patient_id": ids[stay], "date": at(start[stay] + rng.random(len(stay)) * hours[stay])},
        )

    stay, test, rows = drawn(np.full((stays, tests), 0.45 * events / tests))
    value = 10 + level[stay, test] + rng.normal(size=len(stay))
    labs = pl.DataFrame(
        {**rows, "test": [f"test {n}" for n in test], "value": value, "low": 9.0, "high": 11.0}
    )
    _, _, rows = drawn((rng.random((stays, 1)) < 0.5) * 0.5 * events / 5)
    vitals = pl.DataFrame(rows).join(pl.DataFrame({"test": [f"sign {n}" for n in range(5)]}), how="cross")
    vitals = vitals.with_columns(value=rng.normal(80, 9, vitals.height))
    rates = np.exp(level[:, tests:]) / np.arange(4, drugs + 4)
    stay, drug, rows = drawn(0.3 * events * rates / rates.sum(axis=1, keepdims=True))
    doses = pl.Series([" 5 mg tablet", " 20 MG IV", " 0.5% cream"])[rng.integers(3, size=len(drug))]
    visits = {"patient_id": ids, "visit_id": visit_ids, "start": at(start), "end": at(start + hours)}
    codes = pl.Series(["A419", "I214", "J690", "K659", "N179", "I639", "E1110", "T391X1A"])[pathway]
    people = {"patient_id": ids[:patients], "sex": rng.choice(["F", "M"], patients)}
    tables = {
        "patients": pl.DataFrame({**people, "birth_date": at(-8766 * rng.integers(20, 85, patients))}),
        "visits": pl.DataFrame(
            {**visits, "kind": "icu", "died": died, "unit": rng.choice(list("ABC"), stays)}
        ),
        "labs": pl.concat([labs, vitals], how="diagonal"),
        "medications": pl.DataFrame({**rows, "drug": _drugs(drugs)[drug] + doses}),
        "diagnoses": pl.DataFrame(
            {"patient_id": ids, "visit_id": visit_ids, "code": codes, "system": "ICD10CM"}
        ),
    }
    return tables, pl.DataFrame({"visit_id": visit_ids, "pathway": pathway})
