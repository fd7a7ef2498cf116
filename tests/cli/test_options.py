import subprocess
import sys
from datetime import date

import pytest

from phenoloom.cli.parser import parse
from phenoloom.runtime.errors import InputError
from phenoloom.settings.commands import COMMANDS
from phenoloom.settings.study import StudySettings


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([name, "--help"])
    assert COMMANDS[name].purpose.split()[0] in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["--help"], ["topics", "--help"]])
def test_help_imports_no_numerics(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "phenoloom", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"numpy", "polars"} & {line.split("|")[-1].strip() for line in imported.splitlines()}


def test_an_option_means_the_same_on_the_command_line_and_in_python():
    _, typed = parse(
        ["topics", "x", "--min-age", "50", "--from", "2015", "--sex", "female", "--include", "a,b"]
    )
    del typed["data"]
    given = {"min_age": 50, "from_": date(2015, 1, 1), "sex": "F", "include": ["a", "b"]}
    assert StudySettings.check(typed) == StudySettings.check(given)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["topic"], "Did you mean 'topics'?"),
        (["topics"], "required: DATA"),
        (["topics", "x"], "with -o OUT"),
        (["topics", "x", "--min-ages", "3"], "Did you mean '--min-age'?"),
        (["topics", "x", "--topics", "many"], "--topics cannot be 'many'"),
        (["topics", "x", "--min-age", "nan"], "--min-age cannot be"),
        (["topics", "x", "--min-age", "60", "--max-age", "50"], "--min-age lies above --max-age"),
        (["topics", "x", "--until", "20150630"], "write a date as 2015-06-30"),
        (["topics", "my", "folder"], "put quotes around a path"),
    ],
)
def test_a_wrong_option_exits_2_with_one_line(cli, arguments, said):
    run = cli(*arguments)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert said in run.err


def test_python_refuses_an_unknown_option():
    with pytest.raises(InputError, match="Did you mean 'min_cell'"):
        StudySettings.check({"min_cells": 5})
