"""Every command and public function, on some simulated patients and on ten times as many.

`python -m benchmarks.entry_points 2000 8` sets the smaller number of patients, and the seed. Each row has a fresh
process, and its memory is that process's peak. A function that a command of the same name calls is measured
inside that command's run, so the difference between their rows is start-up and writing the result.
"""

import inspect
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import phenoloom as ph
from benchmarks.harness import command, high_water, measured, print_growth, require_rows, timed
from phenoloom import api
from phenoloom.settings.commands import COMMANDS, STUDIES

SHAPE = "--topics 9 --pathways 5 --sources 8 --diagnoses 90 --stay-share 0.4 --stay-events 80"
# In order: later ones use what earlier ones wrote.
COMMAND_LINES = {
    "simulate": f"simulate -o data --patients {{patients}} --seed {{seed}} --structure-seed {{seed}} {SHAPE}",
    "inspect": "inspect data -o inspect",
    "convert": "convert data -o store",
    "convert, plain": "convert data --to plain -o plain",
    "init": "init plain --overwrite",
    "comorbidity": "comorbidity data -o comorbidity.csv",
    "terms": "terms data -o terms.csv",
    "topics": "topics data -o topics",
    "journeys": "journeys data -o journeys",
    "signatures": "signatures data -o signatures --index {SIGNATURES_INDEX} --outcome {SIGNATURES_OUTCOME}",
    "screen": "screen data -o screen --outcome {SCREEN_OUTCOME}",
    "onset": "onset data -o onset",
    **{f"apply, {study}": f"apply {study} data -o applied_{study}" for study in STUDIES},
    "run, screen": "run screen/study.toml -o run",
    "discover": "discover data -o discover",
    "demo": "demo -o demo --patients {patients} --seed {seed}",
    "compare": "compare discover demo -o compare",
    "report": "report discover",
}


def similar_stays():
    result = ph.load("journeys")
    return partial(ph.similar_stays, result, result.patients["vectors"]["visit_id"][0])


def patient_figure():
    result = ph.load("signatures")
    return partial(ph.patient_figure, result, ph.read("store"), result.scores["patient_id"][0])


# Each prepares its call off the clock. `inspect` is here as its command reads the data before calling it.
CALLS = {
    "ph.read": lambda: partial(ph.read, "data"),
    "ph.read, a store": lambda: partial(ph.read, "store"),
    "ph.inspect": lambda: partial(ph.inspect, "data"),
    "ph.extract_terms": lambda: partial(ph.extract_terms, ph.read("store").table("notes")["text"].to_list()),
    "ph.load": lambda: partial(ph.load, "discover"),
    "ph.similar_stays": similar_stays,
    "ph.patient_figure": patient_figure,
    "Result.save": lambda: partial(ph.load("discover").save, "saved"),
    "Result.html": lambda: ph.load("discover").html,
    "Result.rename": lambda: partial(ph.load("topics").rename, factor={1: "Frailty"}),
}
# The steps of `ph.load`, `Result.save` and the `report` command.
INNER_METHODS = {"of", "load", "blamed_if_edited", "write", "redraw"}
CALLED_BY_COMMANDS = {name for name in COMMANDS if hasattr(api, name) and f"ph.{name}" not in CALLS}


def recorded(function, *arguments, **options):
    result, seconds = timed(partial(function, *arguments, **options))
    Path("call.json").write_text(json.dumps({"s": seconds, "MB": high_water()}))
    return result


def child(folder, name, *arguments):
    os.chdir(folder)
    if name in CALLS:
        recorded(CALLS[name]())
        return
    from phenoloom.cli.main import main

    if name in CALLED_BY_COMMANDS:
        setattr(api, name, partial(recorded, getattr(api, name)))
    sys.exit(main([name, *arguments] if name == "report" else [name, *arguments, "--quiet"]))


def figures(patients, seed):
    from phenoloom.simulate import population

    commands, calls = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        run = partial(measured, "-c", f"import sys, {__spec__.name} as b; b.child(*sys.argv[1:])", folder)
        record = Path(folder, "call.json")
        for title, line in COMMAND_LINES.items():
            name, *arguments = line.format(patients=patients, seed=seed, **vars(population)).split()
            seconds, peak = run(name, *arguments)
            commands[title] = {"s": seconds, "MB": peak}
            if name in CALLED_BY_COMMANDS:
                calls[f"ph.{title}"] = json.loads(record.read_text())
        for title in CALLS:
            run(title)
            calls[title] = json.loads(record.read_text())
    return commands | calls


def check_coverage():
    public = [f"ph.{name}" for name in dir(ph) if inspect.isfunction(getattr(ph, name))]
    public += [
        f"Result.{name}"
        for name, member in vars(ph.Result).items()
        if inspect.isroutine(member) and not name.startswith("_") and name not in INNER_METHODS
    ]
    commands = {line.split()[0] for line in COMMAND_LINES.values()}
    calls = {f"ph.{name}" for name in commands & CALLED_BY_COMMANDS}
    require_rows([*COMMANDS, *public], {*commands, *calls, *CALLS})


def main(patients=1200, seed=37):
    patients = int(patients)
    check_coverage()
    with tempfile.TemporaryDirectory() as folder:  # compiles the kernels
        command("demo", "-o", f"{folder}/demo", "--patients", 1000, "--quiet")
    title = f"Commands and functions on {patients:,} and {10 * patients:,} patients, from CSV files"
    print_growth(title, figures(patients, seed), figures(10 * patients, seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
