"""The topics study, from raw events: recovery, false alarms, replication, time and memory.

    python -m benchmarks.topics [recovery] [null] [sites] [samples] [paper] [population] [apply] [--scale 0.1]

`--scale` shrinks the number of null runs, and the patients of `population` and `apply`.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import phenoloom as ph
from benchmarks.harness import command, print_table, timed
from phenoloom.models.topics.fitting import fit_topics
from phenoloom.models.topics.sweeps import Topics
from phenoloom.results.draft import Draft
from phenoloom.runtime.shards import blocks
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.settings.topics import TopicsSettings
from phenoloom.simulate.population import simulate
from phenoloom.studies.topics.cohort import studied
from phenoloom.studies.topics.steps import fit_to_all
from tests.conftest import SAMPLES
from tests.planted_counts import SIMULATORS, plant, plant_chronic
from tests.planted_diagnoses import as_tables, recovered

GROUPS = 270


def population(**options):
    return simulate(SimulateSettings(parts="topics", **options))


def recovery(folder, scale):
    rows = []
    names = "cell by cell, overdispersed", "additive, overdispersed", "illnesses"
    simulators = {name: SIMULATORS[name] for name in names} | {"chronic": plant_chronic}
    for name, options in (*((name, {}) for name in simulators), ("chronic", {"count": "all"})):
        for count in (6, 20):
            planted = simulators[name](2000 if name in names else 5000, GROUPS, count, seed=count)
            result = ph.topics(as_tables(planted), quiet=True, **options)
            codes, correlation, explained = recovered(planted, result)
            lda = result.tables["age_and_sex"].filter(pl.col("factor").is_null(), model="lda")["r2"].item()
            rows.append(
                {
                    **{"Simulator": name, "Planted": count, "Automatic K": result.metrics["factors"]},
                    "Counted once": result.facts["counts"]["once"],
                    **{"Codes recovered": codes, "Shares' correlation": correlation},
                    **{"Age and sex R²": explained, "The same for LDA": lda},
                    **{
                        "Topics that recur": result.metrics["stable_factors"],
                        "Stable": result.metrics["stable"],
                    },
                }
            )
    print_table("Recovery from raw events, 2,000 patients (chronic: 5,000)", rows)


def cut_by_death(planted, seed):
    """Fifteen years of records each, ended by a death that follows age alone.

    As drawn, a longer record has more diseases from its first day, so they would foretell its length.
    """
    tables = as_tables(replace(planted, years=np.full(len(planted.age), 15.0)), seed)
    days = np.random.default_rng([seed, 2]).exponential(365 * 15 * np.exp((62 - planted.age) / 15))
    death = pl.col("start_date") + pl.duration(days=pl.Series(days.astype(int)))
    patients = tables["patients"].with_columns(
        death_date=pl.when(death < pl.col("end_date")).then(death),
        end_date=pl.min_horizontal(death, "end_date"),
    )
    diagnoses = tables["diagnoses"].join(patients.select("patient_id", "end_date"), on="patient_id")
    return {
        "patients": patients,
        "diagnoses": diagnoses.filter(pl.col("date") <= pl.col("end_date")).drop("end_date"),
    }


# These steps take half of a small study's time, and only describe: no figure of `null` depends on them.
@patch("phenoloom.studies.running.add_audit", lambda *_: None)
@patch.multiple(
    "phenoloom.studies.topics.steps",
    describe_patients=lambda *_: None,
    add_course=lambda *_: None,
    add_rival=lambda draft, study, model, *_: replace(model, centres=None),
)
def null(folder, scale):
    runs, found = round(200 * scale), {"pdm": [], "lda": []}
    for seed in range(runs):
        # Four simulators take turns. In each, diagnoses and death follow age, and nothing else is planted.
        if seed % 4 == 0:
            tables = population(patients=500, topics=0, diagnoses=80, seed=seed).tables
        elif seed % 4 == 1:
            tables = as_tables(plant(500, 80, 1, total=80, dispersion=0.5, seed=seed, ageing=False), seed)
        elif seed % 4 == 2:
            tables = cut_by_death(plant_chronic(500, 80, 1, diseases=25, lift=1.0, seed=seed), seed)
        else:  # a diagnosis or two a patient
            tables = as_tables(plant(2000, 12, 1, total=1.5, seed=seed, ageing=False), seed)
        records = ph.read(tables)
        for model, results in found.items():
            result = ph.topics(records, model=model, seed=seed, jobs=1, quiet=True)
            paper = result.facts["smallest_p"]["whole_record"]["p"]
            results.append({**result.metrics, "paper": paper})
            print(f"Run {seed + 1}, {model}: {result.metrics}", file=sys.stderr)
    rows = [
        pl.DataFrame(results, infer_schema_length=None)
        .select(
            pl.lit(model).alias("Model"),
            pl.len().alias("Runs"),
            (pl.col("survival_p") < 0.05).sum().alias("survival_p < 0.05"),
            (pl.col("paper") < 0.05).sum().alias("The paper's smallest p < 0.05"),
            pl.col("stable").sum().alias("Called stable"),
            (pl.col("stable_factors") > 0).sum().alias("With a topic that recurs"),
            pl.col("recurrence").max().alias("Highest recurrence"),
        )
        .row(0, named=True)
        for model, results in found.items()
    ]
    print_table("Nothing planted, and death following age", rows)


def sites(folder, scale):
    first = ph.topics(population(seed=1, coding="icd9", topics=7).tables, quiet=True)
    second = ph.topics(population(seed=2, coding="icd10", topics=6).tables, quiet=True)
    print_table(
        "An ICD-9 site with seven topics, and an ICD-10 site with six of them",
        ph.compare(first, second)
        .tables["matches"]
        .filter(result="first")
        .group_by("kind", "verdict")
        .len("Number")
        .sort("kind", "verdict")
        .to_dicts(),
    )


def write(folder, patients, total):
    """CSV files of patients with 20 topics, a part at a time. Returns the number of diagnoses."""
    folder.mkdir()
    planted, diagnoses = plant(min(patients, 7200), GROUPS, 20, total=total, lift=12.0), 0
    for part in blocks(patients, len(planted.counts)):
        # All parts have the same topics, ages and shares, and draw their own counts.
        rng, size = np.random.default_rng(part.start), part.stop - part.start
        mean = (planted.expected * (planted.shares @ planted.ratios))[:size] * rng.gamma(4, 1 / 4, (size, 1))
        counts = rng.poisson(mean * rng.gamma(2, 1 / 2, mean.shape))
        drawn = replace(
            planted,
            counts=counts,
            **{name: getattr(planted, name)[:size] for name in ("age", "male", "years")},
        )
        tables = as_tables(drawn, part.start, part.start)
        diagnoses += tables["diagnoses"].height
        for name, table in tables.items():
            with (folder / f"{name}.csv").open("ab") as file:
                table.write_csv(file, include_header=not part.start)
    return diagnoses


def paper(folder, scale):
    diagnoses, rows = write(folder / "paper", 700, 400), []
    command("topics", folder / "paper", "-o", folder / "out", "--topics", 20, "--quiet", "--overwrite")
    for options in ("--topics 20", "--topics auto", "--topics 20 --model lda"):
        seconds, peak = command(
            "topics", folder / "paper", "-o", folder / "out", "--quiet", "--overwrite", *options.split()
        )
        rows.append({"Options": options, "Diagnoses": diagnoses, "Seconds": seconds, "Peak MB": peak})
    print_table("The paper's cohort, 700 patients, from CSV to report", rows)


def whole_population(folder, scale):
    rows = []
    for patients in (round(7200 * scale), round(72_000 * scale)):
        data = folder / f"population{patients}"
        diagnoses = write(data, patients, 280)
        seconds, peak = command(
            "topics", data, "-o", folder / "out", "--topics", 20, "--quiet", "--overwrite"
        )
        settings = TopicsSettings()
        study = studied(ph.read(data), settings, Draft("topics", settings))
        table = study.baseline.table(study.sample, "pdm")
        fit_topics(table.view(np.arange(200)), Topics.blank("pdm", 2), 0)  # loads the kernels
        _, fit = timed(partial(fit_to_all, study, table, 20, settings))
        recurring = json.loads((folder / "out" / "summary.json").read_text())["metrics"]["stable_factors"]
        rows.append(
            {
                "Patients": patients,
                "Diagnoses": diagnoses,
                "Seconds": seconds,
                "Peak MB": peak,
                "One PDM fit, s": fit,
                "Topics that recur": recurring,
            }
        )
    print_table("The paper's whole population, K = 20, from CSV to report", rows)


def apply(folder, scale):
    write(folder / "study", 7200, 20)
    command("topics", folder / "study", "-o", folder / "model", "--topics", 20, "--quiet")
    rows = []
    for patients in (round(100_000 * scale), round(1_000_000 * scale)):
        data = folder / f"new{patients}"
        diagnoses = write(data, patients, 20)
        seconds, peak = command(
            "apply", folder / "model", data, "-o", folder / "out", "--quiet", "--overwrite"
        )
        rows.append({"Patients": patients, "Diagnoses": diagnoses, "Seconds": seconds, "Peak MB": peak})
    print_table("Applying 20 topics, from CSV to report", rows)


def samples(folder, scale):
    rows = []
    for name in ("mimic4_demo", "omop_gibleed", "nafld", "uci_diabetes130") if SAMPLES.is_dir() else ():
        mapping = Path(__file__).parents[1] / "examples" / f"{name}.toml"
        options = ("--mapping", mapping) if mapping.exists() else ()
        seconds, peak = command("topics", SAMPLES / name, "-o", folder / name, "--quiet", *options)
        result = ph.load(folder / name)
        shown = ("factors", "stable_factors", "subgroups", "stable", "age_sex_r2", "survival_p")
        figures = {key: result.metrics.get(key) for key in shown}
        rows.append(
            {"Data": name, "Patients": len(result.scores), **figures, "Seconds": seconds, "Peak MB": peak}
        )
    print_table("The public sample data, with default settings", rows)


PARTS = {
    "recovery": recovery,
    "null": null,
    "sites": sites,
    "samples": samples,
    "paper": paper,
    "population": whole_population,
    "apply": apply,
}


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args(arguments)
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), options.scale)


if __name__ == "__main__":
    main(None)
