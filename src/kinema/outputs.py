"""The one gate that every output file passes, so that nothing of the user's is replaced unasked.

Kinema notes in its cache what it has written, with which command and from which inputs. It replaces a file
only if that note still fits. Without the note, as when the cache was deleted, it takes `overwrite`.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kinema.errors import KinemaError
from kinema.files import PathLike

NAME = "{name}"
_KIND = "outputs"


def output_path(template: PathLike, source: object) -> Path:
    """Returns the path with `{name}` replaced by the name of the file or folder that it is made from."""
    path = Path(os.path.abspath(source)) if isinstance(source, str | os.PathLike) else Path("data")
    return Path(os.fspath(template).replace(NAME, path.name if path.is_dir() else path.stem))


class Output:
    """A file that a command is about to write. Make it before the work starts: it refuses at once."""

    def __init__(
        self, path: PathLike, command: str, inputs: Iterable[object], overwrite: bool = False
    ) -> None:
        """`inputs` are the paths that the file is made from, and anything else that stands for its source."""
        self.path, self._overwrite = Path(path), overwrite
        sources = [os.path.realpath(one) if isinstance(one, str | os.PathLike) else one for one in inputs]
        if os.path.realpath(path) in sources:
            raise KinemaError(f"{path}: is an input of this command, and is never overwritten")
        self._origin = [command, hashlib.sha256(ascii(sorted(map(repr, sources))).encode()).hexdigest()]
        self._check()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields the path to write to, after a second look, since the work may have taken hours."""
        self._check()
        yield self.path
        note = json.dumps([*self._origin, file_checksum(self.path)])
        from kinema.video import cache  # here, since `--help` should not wait for FFmpeg

        cache.write(_KIND, os.path.realpath(self.path), note.encode())

    def _check(self) -> None:
        if self.path.is_dir():
            raise KinemaError(f"{self.path}: is a folder; give the name of a file")
        folder = next(parent for parent in self.path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise KinemaError(f"cannot write {self.path}: {folder} is no folder that may be written to")
        if not self._overwrite and os.path.lexists(self.path) and (reason := self._why_not()):
            raise OutputExists(f"{self.path}: exists, and {reason}; choose another name, or add --overwrite")

    def _why_not(self) -> str | None:
        from kinema.video import cache

        try:
            command, inputs, checksum = json.loads(cache.read(_KIND, os.path.realpath(self.path)) or b"")
        except ValueError:
            return "is not known as an output of this command"
        if command != self._origin[0]:
            return f"is the output of `kinema {command}`"
        if inputs != self._origin[1]:
            return "was made from other inputs"
        if self.path.is_symlink() or not self.path.is_file() or checksum != file_checksum(self.path):
            return "has been changed since Kinema wrote it"
        return None


class OutputExists(KinemaError):
    """Writing would replace something that is not Kinema's to replace."""


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
