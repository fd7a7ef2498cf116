"""The entry point, and its exit status: 0 done, 2 the user's input, 1 our fault."""

import atexit
import errno
import io
import os
import signal
import sys

from phenoloom.cli.parser import parse
from phenoloom.runtime.errors import InputError

_STOPPED = 130


def entry() -> None:
    """`main`, as a process of its own."""
    # Being terminated, or losing the terminal, then removes temporary patient data as Ctrl-C does.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    status = main()
    if status == _STOPPED:
        # An ordinary exit would first wait for every thread that is still inside a library's long call.
        atexit._run_exitfuncs()
        os._exit(status)
    sys.exit(status)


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
        print("phenoloom: stopped.", file=sys.stderr, flush=True)
        return _STOPPED
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or "os error 28" in str(error):
            return _refuse(
                "The disk is full. Free some space, or point -o and TMPDIR (TEMP on Windows) elsewhere."
            )
        if isinstance(error, BrokenPipeError):  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        if error.filename is None:
            raise
        return _refuse(f"Cannot use {error.filename}: {error.strerror}.")


def _refuse(message: str) -> int:
    print(f"phenoloom: {message}", file=sys.stderr)
    return 2
