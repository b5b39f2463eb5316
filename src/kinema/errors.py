"""The errors that a user is shown: one short message, no traceback."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_OF_THE_FULL_PACKAGE = frozenset(
    {"filelock", "huggingface_hub", "jinja2", "python_calamine", "scipy", "timm", "torch", "torchvision"}
)


class KinemaError(Exception):
    """Something that the user can put right."""

    exit_code = 1


class UsageError(KinemaError, ValueError):
    """A setting is unknown, out of range or at odds with another."""

    exit_code = 2


class UnreadableVideo(KinemaError):
    """A video cannot be opened or decoded."""

    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(str(path), reason)
        self.path, self.reason = str(path), reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@contextmanager
def needing_full_package(what: str) -> Iterator[None]:
    """Turns the import of a library that kinema-runtime leaves out into one line of advice."""
    try:
        yield
    except ImportError as error:
        library = (error.name or "").partition(".")[0]
        if library not in _OF_THE_FULL_PACKAGE:
            raise
        raise KinemaError(
            f"{what} needs the full kinema package, as {library} is not installed; "
            "kinema-runtime only predicts, with exported .onnx files"
        ) from None


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest known ones."""
    known = list(known)
    if close := difflib.get_close_matches(name, known):
        return UsageError(f"unknown {kind} {name!r}; did you mean {' or '.join(close)}?")
    return UsageError(f"unknown {kind} {name!r}; choose from {some(known, 16)}")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of many names, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def first_line(error: BaseException) -> str:
    """The gist of a library's error."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
