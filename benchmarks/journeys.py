"""The journeys study: recovery beside gensim, real intensive care data, and times from file to report.

Name parts to run only those: `python -m benchmarks.journeys recovery physionet times`.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

import phenoloom as ph
from benchmarks.doc2vec import recovery as gensim_recovery
from benchmarks.doc2vec import theirs
from benchmarks.harness import command, print_table
from benchmarks.physionet import physionet_tables
from phenoloom.cohorts.stays import find_stays
from phenoloom.features.tokens import Vocabulary, all_events
from tests.planted_stays import planted_stays

SAMPLES = Path(os.environ.get("PHENOLOOM_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
MODES = ("dbow", "dm")


def token_lists(records):
    """The stays, and the same tokens that the study sees."""
    stays = find_stays(records, ["icu"])
    events = all_events(stays)
    vocabulary = Vocabulary.learn(events, stays, 11)
    tokens = vocabulary.encode(events, len(stays))
    names = vocabulary.tokens["token"].to_numpy()[vocabulary.in_order(tokens, stays.table, 0)]
    return stays.table, [part.tolist() for part in np.split(names, np.cumsum(tokens.lengths)[:-1])]


def _simulated(folder, pathways, strength):
    options = "--parts", "journeys", "--seed", 31, "--pathways", pathways, "--pathway-strength", strength
    command("simulate", "-o", folder, *options, "--quiet", "--overwrite")
    return folder, pl.read_csv(next(folder.rglob("stay_pathways.csv")))


def recovery(folder):
    rows = []
    for source in ("simulate", "planted_stays"):
        for pathways, strength in ((6, 1.0), (4, 0.4), (0, 1.0)):
            if source == "simulate":
                data, truth = _simulated(folder / "planted", pathways, strength)
            else:
                data, truth = planted_stays(800, pathways, strength=strength, seed=32)
            records = ph.read(data)
            result = ph.journeys(records, quiet=True, repeats=2)
            row = {"simulator": source, "pathways": pathways, "strength": strength}
            row |= {"K found": result.metrics["subgroups"], "stable": result.metrics["stable"]}
            if pathways:
                for name, fit in (("ARI", result), ("ARI, given K", _given(records, result, pathways))):
                    both = fit.scores.join(truth, on="visit_id").drop_nulls("subgroup")
                    row[name] = adjusted_rand_score(both["pathway"], both["subgroup"])
                stays, lists = token_lists(records)
                planted = stays.join(truth, on="visit_id", maintain_order="left")["pathway"].to_numpy()
                row["gensim's best mode, given K"] = max(
                    gensim_recovery(theirs(lists, m)[0], planted) for m in MODES
                )
            rows.append(row)
    print_table("Planted pathways from raw events (0: a continuum)", rows)


def _given(records, result, k):
    return (
        result
        if result.metrics["subgroups"] == k
        else ph.journeys(records, clusters=k, repeats=2, quiet=True)
    )


def physionet(_folder):
    tables = physionet_tables(SAMPLES / "physionet2012")
    fold = pl.col("patient_id").cast(int) % 5
    splits = {
        f"fold{n}": pl.when(fold == n).then(pl.lit("test")).otherwise(pl.lit("train")) for n in range(5)
    }
    records = ph.read(tables | {"patients": tables["patients"].with_columns(**splits)})
    # The prediction has an encoder of its own, which these options leave as it is by default.
    quick = {"mode": "dbow", "clusters": 5, "repeats": 2, "quiet": True}
    results = [ph.journeys(records, split=split, **quick) for split in splits]
    performance = pl.concat(result.tables["performance"] for result in results)
    rows = performance.group_by("model", maintain_order=True).agg(AUROC=pl.mean("auc")).to_dicts()

    stays, lists = token_lists(records)
    scored = stays["visit_id"].is_in(results[0].scores.drop_nulls("risk")["visit_id"].implode()).to_numpy()
    stays = stays.filter(scored).join(
        results[0].scores.select("visit_id", "subgroup"), on="visit_id", maintain_order="left"
    )
    lists = [tokens for tokens, kept in zip(lists, scored, strict=True) if kept]
    died, folds = stays["died"].to_numpy(), stays.select(fold).to_series().to_numpy()
    clusters = {"Stay vectors": stays["subgroup"]}
    for mode in MODES:
        X, areas = normalize(theirs(lists, mode)[0]), []
        for held in (folds == n for n in range(5)):
            model = GridSearchCV(LogisticRegression(), {"alpha": [10, 1, 0.1, 0.01]}, cv=3, scoring="roc_auc")
            areas.append(
                roc_auc_score(died[held], model.fit(X[~held], died[~held]).decision_function(X[held]))
            )
        rows.append({"model": f"gensim {mode}, trained on all stays", "AUROC": float(np.mean(areas))})
        clusters[f"gensim {mode}"] = KMeans(5, n_init=10, random_state=0).fit_predict(X)
    print_table("Death in PhysioNet 2012 (Silva et al.), mean of the same 5 folds", rows)

    tests = [{token.split(":")[1] for token in tokens} for tokens in lists]
    ordered = [[float(test in own) for test in sorted(set().union(*tests[:200]))] for own in tests]
    known = {
        "monitors": KMeans(5, n_init=10, random_state=0).fit_predict(ordered),
        "unit": stays["extra:unit"],
    }
    print_table(
        "What five clusters of those stays track: adjusted mutual information",
        [
            {"vectors": name}
            | {
                what: adjusted_mutual_info_score(other, found)
                for what, other in (known | {"death": died}).items()
            }
            for name, found in clusters.items()
        ],
    )


def times(folder):
    rows = []
    for patients in (1853, 1853, 18_530):
        tables, _ = planted_stays(patients, 5, events=450, tests=56, drugs=480, seed=33)
        (data := folder / str(patients)).mkdir(exist_ok=True)
        for name, table in tables.items():
            table.write_csv(data / f"{name}.csv")
        row = {"patients": patients, "events": tables["labs"].height + tables["medications"].height}
        for name, inputs in (("journeys", [data]), ("apply", [folder / "journeys", data])):
            seconds, peak = command(name, *inputs, "-o", folder / name, "--overwrite", "--quiet")
            row |= {f"{name}, s": seconds, f"{name}, MB": peak}
        rows.append(row)
    print_table("From CSV to report, with all defaults, warm", rows[1:])


def main():
    with tempfile.TemporaryDirectory() as folder:
        for part in (recovery, physionet, times):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(Path(folder))


if __name__ == "__main__":
    main()
