"""The entry point, and its exit status: 0 done, 2 the user's input, 1 our fault."""

import errno
import io
import os
import sys

from phenoloom.cli.parser import parse
from phenoloom.runtime.errors import InputError


def main(arguments: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A Windows pipe cannot encode every name.
    try:
        name, values = parse(sys.argv[1:] if arguments is None else arguments)
        if str(values.get("jobs")).isdigit() and int(values["jobs"]) > 0:
            os.environ.setdefault("POLARS_MAX_THREADS", values["jobs"])  # Polars reads it on import.
        from phenoloom.cli.actions import perform

        return perform(name, values)
    except InputError as error:
        return _refuse(str(error))
    except KeyboardInterrupt:
        print("phenoloom: stopped.", file=sys.stderr)
        return 130
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or "os error 28" in str(error):
            return _refuse(
                "The disk is full. Free some space, or point -o and TMPDIR (TEMP on Windows) elsewhere."
            )
        if error.filename is None:
            raise
        return _refuse(f"Cannot use {error.filename}: {error.strerror}.")


def _refuse(message: str) -> int:
    print(f"phenoloom: {message}", file=sys.stderr)
    return 2
