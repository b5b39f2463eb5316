"""The version of everything that Kinema stores. docs/runs.md describes the formats."""

from typing import Any

from kinema.errors import KinemaError

FORMAT = 1


def current(document: Any, source: object) -> dict[str, Any]:
    """A stored document in today's format, less its version. Migrations belong here."""
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise KinemaError(f"{source}: not written by Kinema")
    if document["format"] > FORMAT:
        raise KinemaError(
            f"{source}: format {document['format']} comes from a newer Kinema; this "
            f"one reads up to {FORMAT}, "
            "so upgrade it"
        )
    return {name: value for name, value in document.items() if name != "format"}
