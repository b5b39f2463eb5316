"""Rendering a template, and putting pictures into it."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from kinema.files import write_text
from kinema.progress import percent
from kinema.video.picture import Pixels


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("kinema.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"percent": percent, "picture": picture_url}
    return environment


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _environment().get_template(template).render(**values))


def picture_url(pixels: Pixels, kind: str = "jpeg") -> str:
    encoded = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(encoded, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def strip(clip: Any, most: int = 8, side: int = 112) -> Pixels:
    """Some frames of a uint8 clip (T, 3, H, W), side by side."""
    frames = np.asarray(clip).transpose(0, 2, 3, 1)
    chosen = np.linspace(0, len(frames) - 1, min(most, len(frames))).round().astype(int)
    return np.hstack(
        [np.asarray(Image.fromarray(np.ascontiguousarray(frames[n])).resize((side, side))) for n in chosen]
    )
