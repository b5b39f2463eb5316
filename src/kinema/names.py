"""Comparing names that people type, such as those of classes and groups."""

import unicodedata
from functools import cache


@cache
def class_key(name: str) -> str:
    """Returns a key that is equal for spellings of one name.

    Letter case, spacing, Unicode form and a closing full stop do not count.
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")
