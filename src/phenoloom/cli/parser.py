"""The command line's grammar, made from the declared commands and options."""

from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from typing import Any, NoReturn

lazy from pydantic.fields import FieldInfo

from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.runtime.version import __version__
from phenoloom.settings.commands import COMMANDS
lazy from phenoloom.settings.options import Options, flag, metavar

_INPUTS = {
    "data": "A folder, a zip, a file or a database URL.",
    "result": "The folder of a result.",
    "first": "The folder of a result.",
    "second": "The folder of another.",
    "study": "A study file, such as a result's study.toml.",
    "folder": "The folder that holds the tables.",
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def overview() -> ArgumentParser:
    commands = "\n".join(f"  {name:<13}{command.purpose}" for name, command in COMMANDS.items())
    parser = _Parser(
        "phenoloom",
        "phenoloom COMMAND [options]",
        "Finds disease patterns and patient subgroups in health records, and says whether they are real."
        f"\n\ncommands:\n{commands}",
        "Try `phenoloom demo`, then `phenoloom discover DATA -o OUT`. Each command has its own --help.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"phenoloom {__version__}")
    return parser


def grouped_options(settings: type[Options]) -> dict[str, dict[str, FieldInfo]]:
    """The options that have a help text, under the heading of the class that declares each."""
    groups: dict[type, dict[str, FieldInfo]] = {kind: {} for kind in settings.__mro__}
    for name, field in settings.model_fields.items():
        if field.description:
            owner = next(kind for kind in settings.__mro__ if name in kind.__annotations__)
            groups[owner][name] = field
    return {str(kind.__doc__).splitlines()[0]: fields for kind, fields in groups.items() if fields}


def help_text(field: FieldInfo) -> str:
    default = field.default
    if default is None or default is False or default == ():
        return str(field.description)
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    return f"{field.description} Default: {shown}."


def usage(name: str) -> str:
    command = COMMANDS[name]
    out = [f"-o {command.writes}"] if command.writes else []
    return " ".join(["phenoloom", name, *map(str.upper, command.inputs), *out])


def _command_parser(name: str) -> ArgumentParser:
    command = COMMANDS[name]
    parser = _Parser(
        f"phenoloom {name}",
        f"{usage(name)} [options]",
        command.purpose,
        argument_default=SUPPRESS,
        allow_abbrev=False,
    )
    for key in command.inputs:
        parser.add_argument(key, metavar=key.upper(), help=_INPUTS[key])
    if command.writes:
        parser.add_argument("-o", "--out", "--output", metavar=command.writes, help="Where to write.")
    if name == "inspect":
        parser.add_argument("--json", action="store_true", help="Print JSON.")
    for heading, fields in grouped_options(command.settings()).items():
        group = parser.add_argument_group(heading)
        for key, field in fields.items():
            # Values stay text: the settings check them, as they do for study files and Python.
            kind: dict[str, Any] = (
                {"action": "store_true"} if field.default is False else {"metavar": metavar(field)}
            )
            group.add_argument(flag(key), dest=key, help=help_text(field).replace("%", "%%"), **kind)
    return parser


def parse(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """The command, and the values that were given, by name."""
    if not arguments or arguments[0].startswith("-"):
        overview().parse_args(arguments[:1] or ["--help"])
    name = arguments[0]
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}.{suggestion(name, COMMANDS)} See `phenoloom --help`.")
    parser = _command_parser(name)
    values, unknown = parser.parse_known_args(arguments[1:])
    if unknown:
        # A stray value is not repeated: it may be a URL with a password in it.
        word = unknown[0].partition("=")[0]
        if not word.startswith("-"):
            parser.error("there are too many arguments; put quotes around a path with spaces in it")
        flags = map(flag, COMMANDS[name].settings().model_fields)
        raise InputError(
            f"`{name}` has no option {word}.{suggestion(word, flags)} See `{parser.prog} --help`."
        )
    return name, vars(values)
