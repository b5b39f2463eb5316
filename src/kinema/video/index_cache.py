"""A video's index, built once and kept for as long as its files do not change."""

import os
import stat
from contextlib import suppress
from functools import lru_cache

from kinema.errors import UnreadableVideo
from kinema.suffixes import is_tiff_name
from kinema.video import cache
from kinema.video.container import status
from kinema.video.failures import reading
from kinema.video.file_index import index_file
from kinema.video.index import Index
from kinema.video.names import is_picture_name
from kinema.video.sequence import index_folder, index_stack, revision_of

_VERSION = 6


def index_of(path: str) -> Index:
    found = status(path)
    key = ascii((os.path.realpath(path), found.st_size, found.st_mtime_ns, _VERSION))
    index = _cached(path, key, stat.S_ISDIR(found.st_mode))
    # Writing frames again under the same names leaves the folder's own time of change as it was.
    if index.pictures and (revision := revision_of(path, index.pictures)) != index.revision:
        return _cached(path, key + revision, True)
    return index


@lru_cache(maxsize=4096)
def _cached(path: str, key: str, is_folder: bool) -> Index:
    with suppress(ValueError, TypeError, KeyError):
        return Index.from_json(cache.read("index", key) or b"")
    with reading(path):
        if is_folder:
            index = index_folder(path)
        elif is_tiff_name(path):
            index = index_stack(path)
        elif is_picture_name(path):
            raise UnreadableVideo(path, "one picture is not a video; give its folder of frames")
        else:
            index = index_file(path)
    cache.write("index", key, index.to_json())
    return index
