"""A checksum inside a model file, which tells a damaged file from a whole one.

The file's JSON document holds the SHA-256 of the whole file as it is with that checksum set to zeros. So
the same rule serves safetensors and ONNX files, and covers the weights and their description alike.
"""

import hashlib
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kinema.errors import KinemaError
from kinema.formats import FORMAT, Document, current, format_of

_PREFIX = "sha256:"
_BLANK = (_PREFIX + "0" * 64).encode()
_CHUNK = 2**22


def unsealed(document: Mapping[str, Any]) -> Document:
    """Returns the document as it is to be written, with its format and room for the checksum."""
    return {"format": FORMAT, "checksum": _BLANK.decode(), **document}


def seal(path: Path) -> None:
    """Fills in the checksum of a file that holds an `unsealed` document."""
    place, checksum = _checksum(path, _BLANK)
    with path.open("r+b") as file:
        file.seek(place)
        file.write(checksum)


def verified(document: Any, path: Path) -> Document:
    """Returns the file's document in today's format, once the file has matched its checksum."""
    if format_of(document, path) > 1 or "checksum" in document:
        stored = str(document.get("checksum")).encode()
        if _checksum(path, stored)[1] != stored:
            raise KinemaError(
                f"{path}: damaged or changed since it was written, as its checksum shows; copy it again"
            )
    return current({name: value for name, value in document.items() if name != "checksum"}, path)


def _checksum(path: Path, stored: bytes) -> tuple[int, bytes]:
    """Returns where the stored checksum stands, and what it should be."""
    with path.open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            place = content.find(stored)
        if place < 0:
            return place, b""
        digest = hashlib.sha256()
        while file.tell() < place:
            digest.update(file.read(min(_CHUNK, place - file.tell())))
        digest.update(_BLANK)
        file.seek(place + len(stored))
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return place, (_PREFIX + digest.hexdigest()).encode()
