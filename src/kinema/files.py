"""Reading users' text files, and writing ours so that a crash never leaves half of one."""

import csv
import io
import json
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from platformdirs import user_cache_dir

from kinema.errors import KinemaError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 256 * 2**20
PARTIAL = ".partial"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Reads a whole file, or refuses it unread if it has more than `limit` bytes."""
    try:
        if path.stat().st_size > limit:
            raise KinemaError(f"{path}: larger than the limit of {limit >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise KinemaError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """Reads UTF-8, UTF-16 or Windows-1252 text. Its lines end in a line feed, however they were saved."""
    # The library's own ranking takes some valid UTF-8, such as "€5", for Windows-1252, and rejects tables
    # for their punctuation. So it keeps every encoding that fits the bytes, and the strictest wins.
    fitting = from_bytes(read_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf)
    match = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise KinemaError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise KinemaError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise KinemaError(f"{path}: its JSON is nested too deeply") from None


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` once the block has ended well."""
    scratch = path.with_name(f".{os.getpid()}-{threading.get_ident()}{PARTIAL}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if durable:
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise KinemaError(f"cannot write {path}: {error.strerror or error}") from None


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def read_own_csv(path: Path) -> list[dict[str, str]]:
    """The rows of a file that `csv_text` made."""
    rows = csv.DictReader(io.StringIO(read_text(path)))
    return [{column: cell.removeprefix("'") for column, cell in row.items()} for row in rows]


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("KINEMA_CACHE") or user_cache_dir("kinema"), kind)
