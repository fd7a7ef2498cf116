"""The onset study: planted and null prodromes, paquid, term clusters at 30,000 terms, and scaling.

python -m benchmarks.onset [planted] [null] [search] [paquid] [clusters] [scaling]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.metrics import adjusted_rand_score

import phenoloom as ph
from benchmarks.harness import command, measured, print_table, timed
from phenoloom.models import TermVectors
from phenoloom.models.hierarchy import ward_clusters
from phenoloom.models.sequences import Sequences
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import simulate
from phenoloom.simulate.prodrome import PHRASES
from tests.conftest import SAMPLES
from tests.planted_onsets import planted_onsets

SEEDS = (11, 12, 13)
PATIENTS = 3000


def populations(prodrome, seed):
    """Each simulator's tables and options. The lexicon keeps the raw notes' synonyms apart, for clusters to find."""
    settings = SimulateSettings(patients=PATIENTS, seed=seed, parts=("onset",), prodrome_strength=prodrome)
    yield "raw notes", simulate(settings).tables, {"lexicon": tuple(PHRASES["term"])}
    yield "ready terms", planted_onsets(PATIENTS, seed, prodrome, unequal=not prodrome), {}


def figures(result, lead):
    own, simpler, *_ = result.tables["leads"].filter(lead=lead).to_dicts()
    everyone = result.scores.filter(lead=lead)
    test = everyone.filter(split="test")
    mean_risk = np.average(test["risk"], weights=test["weight"])
    return {
        "AUC": own["auc"],
        "simpler model": simpler["auc"],
        "gain": f"{own['gain']:+.3f} ({own['gain_low']:+.3f} to {own['gain_high']:+.3f})",
        **dict(
            zip(
                ("case-control AUC", "its simpler model"),
                result.tables["case_control"].filter(lead=lead)["auc"],
                strict=True,
            )
        ),
        "mean risk / observed": mean_risk / np.average(test["label"], weights=test["weight"]),
        # The test patients' own rate strays by a tenth, as they have about a hundred cases.
        "/ everyone's rate": mean_risk / np.average(everyone["label"], weights=everyone["weight"]),
    }


def synonyms_together(result):
    """The share of terms that lie in the cluster of their commonest synonym."""
    concepts = dict(PHRASES.select("term", "concept").iter_rows())
    concept = pl.col("term").replace_strict(concepts, default=pl.col("term").str.head(3))
    clusters = result.tables["term_clusters"].sort("share", descending=True).with_columns(concept=concept)
    together = pl.col("cluster") == pl.col("cluster").first().over("concept")
    return clusters.select(together.filter(~pl.col("concept").is_first_distinct()).mean()).item()


def simulated(prodrome):
    rows = []
    for seed in SEEDS:
        for name, tables, options in populations(prodrome, seed):
            result = ph.onset(tables, leads=(0, 3), seed=seed, quiet=True, **options)
            for lead in (0, 3):
                row = {"simulator": name, "seed": seed, "lead": lead} | figures(result, lead)
                rows.append(row | ({"synonyms together": synonyms_together(result)} if prodrome else {}))
    return sorted(rows, key=lambda row: (row["simulator"], row["lead"]))


def planted():
    print_table("With a planted prodrome: with notes, against without", simulated(1))


def null():
    print_table("With none, but back-dated give-aways, and (ready terms) unequal follow-up", simulated(0))


def search():
    records, rows = ph.read(planted_onsets(PATIENTS, SEEDS[0])), []
    for finalists in (1, 1, 54):  # The first run warms up.
        result, seconds = timed(lambda n=finalists: ph.onset(records, leads=(0, 3), finalists=n, quiet=True))
        areas = {f"AUC, lead {lead}": figures(result, lead)["AUC"] for lead in (0, 3)}
        rows.append({"settings trained in full": finalists, "seconds": seconds} | areas)
    print_table("Dropping poor settings early, against the whole grid", rows[1:])


def paquid():
    if not SAMPLES.is_dir():
        return
    records, rows = ph.read(SAMPLES / "paquid", mapping=Path("examples", "paquid.toml")), []
    for window in (2, 5):
        tables = pl.concat(
            ph.onset(records, confirmations=1, leads=(0, 3, 5), window=window, seed=seed, quiet=True).tables[
                "leads"
            ]
            for seed in range(5)
        )
        means = tables.pivot("model", index="lead", values="auc", aggregate_function="mean")
        rows += [{"window": window} | row for row in means.to_dicts()]
    print_table("paquid (Letenneur et al. 1994): mean AUC over five splits", rows)


def corpus(terms, tokens, rng):
    """Stories of 20 notes. A note has 5 terms from one family of 10, which are ever rarer, and one from any."""
    weights, notes = 1 / np.arange(1, 11), tokens // 6
    family = rng.integers(terms // 10, size=(notes, 1))
    codes = 10 * family + rng.choice(10, (notes, 6), p=weights / weights.sum())
    codes[:, -1] = rng.integers(terms, size=notes)
    return Sequences.of_lengths(codes[: notes // 20 * 20].ravel().astype(np.int32), np.full(notes // 20, 120))


def cluster_saved(method, path):
    vectors = np.load(path)
    count = len(vectors) // 10
    labels = (
        ward_clusters(vectors, count) if method == "phenoloom" else fcluster(ward(vectors), count, "maxclust")
    )
    np.save(f"{path}.labels.npy", labels)


def clusters():
    rows = []
    for terms, methods in (
        (10_000, ("phenoloom", "scipy")),
        (30_000, ("phenoloom",)),
    ):  # SciPy would take 7 GB.
        stories = corpus(terms, 200 * terms, np.random.default_rng(0))
        fitted, embedding = timed(lambda stories=stories: TermVectors(random_state=0).fit(stories))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "vectors.npy")
            np.save(path, fitted.vectors_ / np.linalg.norm(fitted.vectors_, axis=1, keepdims=True))
            for method in methods:
                seconds, peak = measured(
                    "-c", f"import benchmarks.onset as b; b.cluster_saved({method!r}, {str(path)!r})"
                )
                agreement = adjusted_rand_score(
                    np.array(list(fitted.vocabulary_)) // 10, np.load(f"{path}.labels.npy")
                )
                figures = {"Ward, s": seconds, "peak MB": peak, "ARI with the planted families": agreement}
                rows.append({"terms": terms, "vectors, s": embedding, "Ward by": method} | figures)
    print_table("Term clusters (Ward's time includes starting Python)", rows)


def scaling():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for patients in (PATIENTS, 10 * PATIENTS):
            data, out, applied = (Path(folder, f"{name}{patients}") for name in ("data", "out", "applied"))
            simulate(SimulateSettings(patients=patients, seed=SEEDS[0])).write(data)
            for name, arguments in (("onset", (data, "-o", out)), ("apply", (out, data, "-o", applied))):
                seconds, peak = command(name, *arguments, "--quiet")
                rows.append({"command": name, "patients": patients, "seconds": seconds, "peak MB": peak})
    print_table("CSV to report, with seven leads", rows)


def main():
    for part in (planted, null, search, paquid, clusters, scaling):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()


if __name__ == "__main__":
    main()
