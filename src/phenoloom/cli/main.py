"""The entry point, and its exit status: 0 done, 2 the user's input, 1 our fault."""

import atexit
import errno
import io
import os
import signal
import sys
import traceback
from types import FrameType

from phenoloom.cli.parser import parse
from phenoloom.runtime.errors import InputError

_FULL = errno.ENOSPC, errno.EDQUOT
_STOPPED = 130


def entry() -> None:
    """`main`, as a process of its own."""
    # Being terminated, or losing the terminal, then removes temporary patient data as Ctrl-C does.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), _stop)
    status = main()
    if status == _STOPPED:
        # An ordinary exit would first wait for every thread that is still inside a library's long call.
        atexit._run_exitfuncs()
        os._exit(status)
    sys.exit(status)


def _stop(_number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt now or, inside a library whose native code would panic on it, just after."""

    def raise_outside(frame: FrameType | None, *_: object) -> None:
        modules = (str(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame))
        if not any(module.startswith(("polars", "llvmlite")) for module in modules):
            sys.setprofile(None)
            raise KeyboardInterrupt

    raise_outside(frame)
    sys.setprofile(raise_outside)


def main(arguments: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A Windows pipe cannot encode every name.
    try:
        name, values = parse(sys.argv[1:] if arguments is None else arguments)
        _set_native_threads(values.get("jobs", ""))
        from phenoloom.cli.actions import perform

        return perform(name, values)
    except InputError as error:
        return _refuse(str(error))
    except KeyboardInterrupt:
        print("phenoloom: stopped.", file=sys.stderr, flush=True)
        return _STOPPED
    except Exception as error:
        # Polars reports the system's errors in the text of its own.
        if any(getattr(error, "errno", 0) == code or f"(os error {code})" in str(error) for code in _FULL):
            return _refuse(
                "The disk is full. Free some space, or point -o and TMPDIR (TEMP on Windows) elsewhere."
            )
        if isinstance(error, BrokenPipeError):  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        if not isinstance(error, OSError) or error.filename is None:
            raise
        return _refuse(f"Cannot use {error.filename}: {error.strerror}.")


def _set_native_threads(jobs: str) -> None:
    """Libraries read these when they are imported."""
    if jobs.isdecimal() and 0 < int(jobs[:9]) < (os.cpu_count() or 1):
        for name in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, jobs)
    # Their idle threads would otherwise spin, and take cores from ours.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def _refuse(message: str) -> int:
    print(f"phenoloom: {message}", file=sys.stderr)
    return 2
