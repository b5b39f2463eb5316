"""The `kinema` command: flags in, text out."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from kinema.allocator import restart_without_thread_cache
from kinema.errors import KinemaError
from kinema.progress import printable


def main(argv: Sequence[str] | None = None) -> int:
    from kinema.cli import commands
    from kinema.cli.flags import parse

    try:
        arguments = parse(sys.argv[1:] if argv is None else list(argv))
        command = arguments.pop("command")
        if argv is None:  # the process is the command's own
            if command in ("train", "compare", "demo"):
                restart_without_thread_cache()
            atexit.register(gc.freeze)  # else Python sifts all of torch's objects on the way out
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
