"""Finds the videos that a table or list names, also where they have moved or are named by an id."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kinema.annotations.cells import visible
from kinema.annotations.columns import names_a_video
from kinema.errors import some
from kinema.progress import log
from kinema.suffixes import stem
from kinema.video.names import listing


def resolved(root: str, name: str) -> str:
    """Returns the path that a listed name stands for, also if it is written as Windows writes paths."""
    path = os.path.join(root, name)
    return os.path.normpath(path if "\\" not in name or os.path.exists(path) else path.replace("\\", "/"))


def locate(paths: Iterable[str], root: str, *, search: bool) -> dict[str, str]:
    """Returns where each of these paths has gone, for those that do not exist and can be found.

    An id, or a name with accents, is looked for in its own folder. With `search`, any name is looked for
    under the root. A file is never given to two paths, and a name that two files have finds neither.
    """
    listed = dict.fromkeys(paths)
    lost = [path for path in listed if (search or _may_differ(path)) and not os.path.exists(path)]
    ids = list(filter(_may_differ, lost))
    beside = {folder: _by_name(_entries(folder)) for folder in {os.path.dirname(path) for path in ids}}
    matches = {path: beside[os.path.dirname(path)].get(_key(path), []) for path in ids}
    if search and (elsewhere := [path for path in lost if not matches.get(path)]):
        anywhere = _by_name(_walk(root))
        matches |= {path: anywhere.get(_key(path), []) for path in elsewhere}
    if ambiguous := [path for path, own in matches.items() if len(own) > 1]:
        log.warning(
            f"{len(ambiguous)} videos count as missing because several files have their name, "
            f"such as {some(matches[ambiguous[0]], 3)}"
        )
    found = {path: own[0] for path, own in matches.items() if len(own) == 1}
    claims = Counter(found.values())
    found = {path: file for path, file in found.items() if claims[file] == 1 and file not in listed}
    if found:
        log.info(f"found {len(found)} videos by name under {root}")
    return found


def _may_differ(path: str) -> bool:
    """Says whether the file could be in its place under a slightly different name."""
    return not (names_a_video(path) and path.isascii())


def _key(path: str) -> str:
    """Windows and macOS do not tell names apart by letter case or by the form of their accents."""
    return unicodedata.normalize("NFC", visible(os.path.basename(path))).casefold()


def _by_name(entries: Iterable[str]) -> dict[str, list[str]]:
    """Lists videos under their names with and without the suffix, and folders under their names."""
    videos, folders = defaultdict(list), defaultdict(list)
    for path in entries:
        if names_a_video(path):
            for name in {_key(path), stem(_key(path))}:
                videos[name].append(path)
        else:
            folders[_key(path)].append(path)
    return folders | videos


def _entries(folder: str) -> list[str]:
    """Returns the videos and the folders in a folder."""
    with suppress(OSError):
        folders, files = listing(folder or ".")
        return [
            os.path.normpath(os.path.join(folder, name)) for name in (*folders, *filter(names_a_video, files))
        ]
    return []


def _walk(root: str) -> Iterator[str]:
    waiting, visited = [root], set()
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) not in visited:  # links may lead in circles
            visited.add(real)
            entries = _entries(folder)
            waiting += [path for path in entries if not names_a_video(path)]
            yield from entries
