"""The version of everything that Kinema stores, and the migration of older documents.

docs/runs.md describes the formats.
"""

from typing import Any

from kinema.errors import KinemaError

FORMAT = 2
Document = dict[str, Any]


def format_of(document: Any, source: object) -> int:
    """Returns a stored document's format, and refuses one that this release cannot read."""
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise KinemaError(f"{source}: not written by Kinema")
    if document["format"] > FORMAT:
        raise KinemaError(
            f"{source}: format {document['format']} comes from a newer Kinema; "
            f"this one reads up to {FORMAT}, so upgrade it"
        )
    return document["format"]


def current(document: Any, source: object) -> Document:
    """Returns a stored document in today's format, less its version."""
    version = format_of(document, source)
    content = {name: value for name, value in document.items() if name != "format"}
    try:
        return _from_format_1(content) if version == 1 else content
    except (KeyError, TypeError, AttributeError) as error:
        raise KinemaError(f"{source}: its description is damaged at {error}") from None


def _from_format_1(document: Document) -> Document:
    """Migrates a model's metadata, a run's config or videos, or a prepared set's marker."""
    if "clip" in document:
        hashes = {"trained": document.pop("trained", []), "leaked": document.pop("leaked", [])}
        return document | {
            "clip": _with_derived_settings(document["clip"]),
            "covers_long_clips": _is_default_recipe(document["clip"]),
            "footage": {"clip_hashes": hashes},
        }
    if "settings" in document:
        return document | {
            "settings": _with_derived_settings(document["settings"]),
            "covers_long_clips": _is_default_recipe(document["settings"]),
            "repeats_long_clips": False,  # else an epoch would no longer have the steps that it began with
            "inherited_footage": {"clip_hashes": {"trained": [], "leaked": document.pop("seen", [])}},
        }
    if "videos" in document:
        videos = {path: info[:5] for path, info in document["videos"].items()}  # the sixth was a thumbnail
        return {"videos": videos, "left_out": None}
    if "finished" in document:
        return document | {"fold": None}
    return document


def _with_derived_settings(settings: Document) -> Document:
    """Format 1 left to the model's name what its spec now says."""
    has_class_token = settings["model"].startswith(("mvitv2", "geodeformer")) and settings["head"] != "mean"
    return settings | {
        "segment": 5 if settings["model"] == "tdn_r50" else 1,
        "scores_frames": not has_class_token,
    }


def _is_default_recipe(settings: Document) -> bool:
    """Format 1 does not say who chose the views, but only the papers' protocols crop the frame."""
    usual_views = "3x1" if settings["sampling"] == "window" else "1x1"
    return settings["fit"] == "whole" and settings["views"] == usual_views
