"""The screen study: accuracy against the best possible, null data, NHANES, and time from file to report.

Name parts to run only those: `python -m benchmarks.screen accuracy nulls nhanes speed scale`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import phenoloom as ph
from benchmarks.harness import command, print_table
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import simulate
from tests.conftest import SAMPLES
from tests.planted_labs import LABS, lab_table

PAPER = 155_894
MAPPING = Path(__file__).parents[1] / "examples" / "nhanes.toml"
NOT_LABS = {"BMI", "waist", "systolic pressure", "diastolic pressure"}
DESIGNS = {
    "independent labs": {},
    "four very skewed labs carry it": {"moved": 4, "skew": 1.5},
    "correlated labs": {"shared": 0.7},
    "strongly correlated labs": {"shared": 1.5},
}


def beside_the_best(name, result, best):
    """`best` holds patient_id and best_risk."""
    test = result.scores.filter(split="test").join(best, on="patient_id")
    possible = ((test["best_risk"] > 0.5) == (test["label"] == 1)).mean()
    metrics = result.metrics
    return {
        "Data": name,
        "Best possible accuracy": possible,
        "Accuracy": metrics["accuracy"],
        "Shortfall": possible - metrics["accuracy"],
        "The paper's rule": result.tables["paper_accuracy"].filter(split="test")["accuracy"].max(),
        "AUC": metrics["auc"],
        "Stable": metrics["stable"],
    }


def accuracy(patients=20_000):
    population = simulate(SimulateSettings(patients=patients, seed=5, parts=("screen",)))
    result = ph.screen(population.tables, outcome="@cvd", quiet=True)
    rows = [beside_the_best("phenoloom simulate", result, population.truth["admissions"])]
    for seed, (name, design) in enumerate(DESIGNS.items(), 20):
        table, best = lab_table(patients, seed, **design)
        result = ph.screen(table, outcome="disease", quiet=True)
        rows.append(beside_the_best(name, result, table.select("patient_id", best_risk=best)))
    print_table(f"Screen on {patients:,} simulated patients, for the held-out tenth", rows)


def nulls(patients=5_000, repeats=5):
    table = lab_table(patients, 30)[0]
    shuffled = [
        ph.screen(table.with_columns(pl.col("disease").shuffle(seed)), outcome="disease", quiet=True)
        for seed in range(repeats)
    ]
    row = {
        "Mean AUC": np.mean([result.metrics["auc"] for result in shuffled]),
        "Says that nothing was found": sum("Nothing was found" in result.html() for result in shuffled),
    }
    print_table(f"Screen with shuffled labels, {repeats} times", [row])

    def correlated(seed):
        return lab_table(patients, seed, distance=0, shared=1)[0].select(LABS)

    def severity(seed):
        rng = np.random.default_rng(seed)
        return pl.DataFrame(
            rng.gamma(2, size=(patients, 1)) * rng.uniform(0.3, 1, 19) + rng.normal(size=(patients, 19))
        )

    def panels(seed):
        ordered = pl.Series(np.random.default_rng(seed).random(patients) > 0.08)
        return correlated(seed).with_columns(pl.when(ordered).then(pl.col(LABS[:12]).round(0)).name.keep())

    kinds = {
        "correlated": correlated,
        "one skewed severity": severity,
        "rounded, with a panel missing": panels,
    }
    rows = [
        {
            "Labs": name,
            "Called stable": sum(ph.screen(make(s), quiet=True).metrics["stable"] for s in range(repeats)),
        }
        for name, make in kinds.items()
    ]
    print_table(f"Screen on labs without groups, {repeats} times each", rows)


def nhanes():
    if not SAMPLES.is_dir():
        return
    first, second = (ph.read(SAMPLES / "nhanes" / f"cycle_{cycle}", mapping=MAPPING) for cycle in "HI")
    labs, rows = sorted(set(first.table("labs")["code"]) - NOT_LABS), []
    for seed in range(3):
        result = ph.screen(first, outcome="cvd", features=labs, min_age=20, seed=seed, quiet=True)
        applied = ph.apply(result, second, min_age=20, quiet=True)
        point = dict(applied.tables["operating_point"].select("measure", "value").rows())
        paper = result.tables["paper_accuracy"].filter(split="test")
        rows.append(
            {
                "Seed": seed,
                "AUC in I": applied.metrics["auc"],
                "Age and sex": applied.metrics["auc_baseline"],
                "Sensitivity": point["sensitivity"],
                "Specificity": point["specificity"],
                "The paper's accuracy in H": paper["purity"].max(),
                "Its sensitivity": paper["sensitivity"].max(),
            }
        )
    print_table("Screen from labs alone, fitted on NHANES 2013-14 (H) and applied to 2015-16 (I)", rows)


def speed(sizes=(3_000, PAPER // 10, PAPER)):
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        data, out, new = (Path(scratch, name) for name in ("labs.csv", "out", "new"))
        for patients in (500, *sizes):  # The first run compiles.
            lab_table(patients, 40, shared=0.3)[0].write_csv(data)
            study = command("screen", data, "--outcome", "disease", "-o", out, "--overwrite", "--quiet")
            applied = command("apply", out, data, "-o", new, "--overwrite", "--quiet")
            names = "Patients", "screen, s", "screen, MB", "apply, s", "apply, MB"
            rows.append(dict(zip(names, (f"{patients:,}", *study, *applied), strict=True)))
    print_table("Screen on one CSV table of 19 labs, from file to report", rows[1:])


def scale():
    speed((PAPER, 10 * PAPER))


def main(parts=("accuracy", "nulls", "nhanes", "speed")):
    for part in parts:
        {each.__name__: each for each in (accuracy, nulls, nhanes, speed, scale)}[part]()


if __name__ == "__main__":
    main(*[sys.argv[1:]] if sys.argv[1:] else [])
