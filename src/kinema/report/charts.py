"""Laying out line charts, which the templates draw as SVG so that they follow the page's colours."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Points = Sequence[tuple[float, float]]
LEFT, RIGHT, TOP, BOTTOM = 44, 348, 10, 186


class Chart(NamedTuple):
    title: str
    x_title: str
    lines: dict[str, list[tuple[float, float]]]
    """In the drawing's coordinates, like the ticks."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(
    title: str, x_title: str, lines: dict[str, Points], *, y_format: str = ".0%", square: bool = False
) -> Chart:
    """Both axes start at 0. With `square` both run to 100%."""
    points = [point for line in lines.values() for point in line]
    x_step, x_end = (0.25, 1.0) if square else _axis(max(x for x, _ in points), smallest_step=1)
    y_step, y_end = (0.25, 1.0) if square else _axis(max(y for _, y in points), smallest_step=0.01)

    def place(x: float, y: float) -> tuple[float, float]:
        return round(LEFT + x / x_end * (RIGHT - LEFT), 1), round(BOTTOM - y / y_end * (BOTTOM - TOP), 1)

    xs, ys = (
        [n * step for n in range(round(end / step) + 1)] for step, end in [(x_step, x_end), (y_step, y_end)]
    )
    return Chart(
        title,
        x_title,
        {name: [place(*point) for point in line] for name, line in lines.items()},
        [(place(x, 0)[0], format(x, ".0%" if square else "g")) for x in xs],
        [(place(0, y)[1], format(y, y_format)) for y in ys],
    )


def _axis(largest: float, smallest_step: float) -> tuple[float, float]:
    """A round step that gives at most five, and the end of the axis."""
    rough = max(largest / 5, smallest_step)
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough - 1e-12)
    return step, step * max(1, math.ceil(largest / step - 1e-9))
