"""The `kinema` command: flags in, text out."""

import os
import sys
from collections.abc import Sequence

from kinema.cli import process
from kinema.errors import KinemaError, needing_full_package
from kinema.progress import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Given `argv`, it leaves the process as it found it."""
    with process.text_output():
        return _run(argv)


def _run(argv: Sequence[str] | None) -> int:
    from kinema.cli import commands
    from kinema.cli.flags import parse

    try:
        arguments = parse(sys.argv[1:] if argv is None else list(argv))
        command = arguments.pop("command")
        if argv is None:  # the process is the command's own
            process.set_up(trains=command in ("train", "compare", "demo"))
        with needing_full_package(f"`kinema {command}`"):
            return getattr(commands, command + "_command")(**arguments) or 0
    except KinemaError as error:
        return _fail(str(error), error.exit_code)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        return _fail("interrupted")


def _fail(message: str, exit_code: int = 1) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return exit_code
