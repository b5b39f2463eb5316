"""Choosing the size to decode at, and the part of the frame that the model sees."""

import numpy as np

from kinema.config.clip import ClipSettings
from kinema.video.picture import Pixels, Size

_WIDEST = 8  # a panorama is squeezed rather than decoded at any width


def canvas(picture: Size, settings: ClipSettings, zoom: float) -> Size:
    """Returns the size at which the short side is `zoom` times the model's size."""
    short = round(settings.size * zoom)
    if settings.fit == "whole":
        return short, short
    height, width = (min(side * short // min(picture), _WIDEST * short) for side in picture)
    return height, width


def scoring_canvas(picture: Size, settings: ClipSettings, crops: int = 1) -> Size:
    """Returns the size to decode at before `scoring_crops` are cut."""
    return canvas(picture, settings, 1 if settings.fit == "whole" and crops == 1 else settings.zoom)


def scoring_crops(clip: Pixels, settings: ClipSettings, crops: int = 1) -> list[Pixels]:
    """Cuts the fixed crops out of a clip (T, 3, H, W).

    One crop is the centre, three add the ends of the long side, five the corners, and ten their mirrors.
    """
    height, width = clip.shape[-2:]
    side = (
        min(height, width)
        if crops == 3 and settings.full_side_crops and settings.fit == "crop"
        else settings.size
    )
    places = [(0.5, 0.5)]
    if crops == 3:
        places += [(0.5 if height < width else end, 0.5 if width < height else end) for end in (0.0, 1.0)]
    elif crops > 3:
        places += [(0, 0), (0, 1), (1, 0), (1, 1)]
    corners = [(int(np.ceil(y * (height - side))), int(np.ceil(x * (width - side)))) for y, x in places]
    views = [clip[..., top : top + side, left : left + side] for top, left in corners]
    return views + [view[..., ::-1] for view in views] if crops == 10 else views
