"""Write docs/reference.md from the declared commands and options: python -m scripts.build_reference"""

from pathlib import Path

from phenoloom.cli.parser import grouped_options, help_text, usage
from phenoloom.settings.commands import COMMANDS
from phenoloom.settings.options import flag, metavar

PATH = Path(__file__).parents[1] / "docs" / "reference.md"
SHARED = ("All studies", "Cohort", "Reading", "Disclosure control", "Running")
INTRODUCTION = """# Commands and options

An option has one name everywhere: `--min-age 50` on the command line is `min_age = 50` in a study file and
`min_age=50` in [Python](python.md). `CODES` is a [code set](codes.md), and `DATA` is any [dataset](data.md).

| Exit status | Meaning |
|---|---|
| 0 | Done. The path of the output is on standard output; progress went to standard error. |
| 2 | The input or options are at fault. One message says where, and what to change. Nothing was written. |
| 1 | A fault in phenoloom. `discover` still saves the studies that ran. |
| 130 | Stopped by Ctrl-C. Nothing was written. |
"""


def _table(fields):
    rows = ["| Option | Meaning |", "|---|---|"]
    for name, field in fields.items():
        typed = flag(name) + ("" if field.default is False else f" {metavar(field)}")
        rows.append("| " + " | ".join(c.replace("|", r"\|") for c in (f"`{typed}`", help_text(field))) + " |")
    return "\n".join(rows) + "\n"


def reference():
    parts, shared = [INTRODUCTION], {}
    for name, command in COMMANDS.items():
        groups = grouped_options(command.settings())
        parts.append(f"## {name}\n\n`{usage(name)}`\n\n{command.purpose}\n")
        own = {key: field for title in groups if title not in SHARED for key, field in groups[title].items()}
        if own:
            parts.append(_table(own))
        links = [f"[{title}](#{title.lower().replace(' ', '-')})" for title in SHARED if title in groups]
        if links:
            parts.append(f"It also takes the options under {', '.join(links)}.\n")
        for title in groups:
            shared[title] = shared.get(title, {}) | groups[title]
    parts += [f"## {title}\n\n{_table(shared[title])}" for title in SHARED]
    return "\n".join(parts)


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
