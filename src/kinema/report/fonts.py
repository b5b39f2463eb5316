"""Finding a font that can draw a text, whatever its script."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import ImageFont
from PIL.ImageFont import FreeTypeFont

from kinema.errors import KinemaError

_FOLDERS = (
    "/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts",
    "/System/Library/Fonts", "/Library/Fonts", "C:/Windows/Fonts",
)  # fmt: skip


def font_for(text: str, size: int, file: str | None = None) -> FreeTypeFont:
    for font in _candidates(size, file):
        lacking = bytes(font.getmask("\U0010ffff"))  # what the font draws for a character that it has not
        if all(character.isspace() or bytes(font.getmask(character)) != lacking for character in set(text)):
            return font
    where = f"{file} cannot" if file else "no font on this machine can"
    raise KinemaError(
        f"{where} draw {text!r}; install a Noto font for its script, or name one with --font FILE"
    )


def _candidates(size: int, file: str | None) -> Iterator[FreeTypeFont]:
    if file is None and isinstance(built_in := ImageFont.load_default(size), FreeTypeFont):
        yield built_in
    installed = (
        path for folder in _FOLDERS for path in Path(folder).expanduser().rglob("*.[oOtT][tT][fFcC]")
    )
    for path in (
        [Path(file)]
        if file
        else sorted(installed, key=lambda path: ("Sans" not in path.name, len(path.name)))
    ):
        with suppress(OSError):  # such as a font of pictures in one fixed size
            yield ImageFont.truetype(path, size)
