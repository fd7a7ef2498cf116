"""What each command calls, and what it prints."""

import json
from pathlib import Path
from typing import Any

from phenoloom import api
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import showing
from phenoloom.runtime.staging import protect_inputs, staged_file
from phenoloom.settings.commands import COMMANDS
lazy from phenoloom.results.formats import write_csv
lazy from phenoloom.runtime.shards import working
lazy from phenoloom.simulate.population import simulate
lazy from phenoloom.sources.read import read
lazy from phenoloom.studies import inspection
lazy from phenoloom.studies.result import Result, check_destination


def perform(name: str, options: dict[str, Any]) -> int:
    command = COMMANDS[name]
    inputs = [options.pop(key) for key in command.inputs]
    out = Path(options.pop("out")) if "out" in options else None
    as_json = options.pop("json", False)
    settings: Any = command.settings().check(options)
    if out is not None:
        protect_inputs(out, *inputs, *options.values())
    if name == "report":
        Result.load(Path(inputs[0]), patients=False).redraw(Path(inputs[0]))
        print(Path(inputs[0]) / "report.html")
    elif name == "init":
        print(api.init(inputs[0], **options))
    elif name == "inspect":
        _inspect(inputs[0], out, as_json, settings, options)
    elif name == "demo":
        out = out or Path("demo")
        return _finish(api.demo(out, **options), out / "report.html")
    elif options.get("dry_run"):
        _print_attrition(getattr(api, name)(*inputs, **options))
    elif out is None:
        raise InputError(f"Say where to write, with -o {command.writes}.")
    elif name == "simulate":
        simulate(settings).write(out, settings.overwrite)
        print(out)
    elif name == "convert":
        print(api.convert(inputs[0], out, **options))
    elif command.writes == "FILE.csv":
        with staged_file(out, settings.overwrite) as path:
            write_csv(getattr(api, name)(*inputs, **options), path)
        print(out)
    else:
        return _study(name, inputs, out, settings, options)
    return 0


def _study(name: str, inputs: list[Any], out: Path, settings: Any, options: dict[str, Any]) -> int:
    check_destination(out, settings.overwrite)  # before the work, and not after it
    result = getattr(api, name)(*inputs, **options)
    with showing(not settings.quiet):
        return _finish(result, result.save(out, settings.overwrite))


def _finish(result: Result, report: Path) -> int:
    """A study that crashed inside `discover` is our fault, though the others were saved."""
    print(report)
    return 1 if result.facts.get("failed") else 0


def _print_attrition(result: Result) -> None:
    for name, study in (result.studies or {result.study: result}).items():
        print(name)
        for step in study.summary["cohort"]["attrition"]:
            count = "hidden" if step["patients"] is None else f"{step['patients']:,}"
            print(f"{count:>12}  {step['step']}")
    for name, reason in result.summary["left_out"].items():
        print(f"{name}\n{'skipped':>12}  {reason}")


def _inspect(data: str, out: Path | None, as_json: bool, settings: Any, options: dict[str, Any]) -> None:
    with working(settings):
        records = read(data, settings)
        if out is not None:
            report = api.inspect(records, **options).save(out, settings.overwrite)
        if as_json:
            print(json.dumps(inspection.overview(records, settings), indent=2))
        else:
            print(inspection.terminal_text(inspection.overview(records, settings)) if out is None else report)
