"""Motion descriptors without training: histograms of optical flow, of its boundaries and of moving edges.

The histograms are those of Wang et al., "Dense Trajectories and Motion Boundary Descriptors for Action
Recognition", IJCV 2013. Here they lie on a fixed grid, and fixed random filters take the place of a learned
codebook, so a clip's descriptors depend on that clip alone.
"""

import hashlib
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.maps import box_blur, coordinates, gradients, resample, shrink

STEPS = 8
_SIDE, _CELL, _LEVELS, _DIRECTIONS = 112, 6, 4, 8
_CODES, _ZONES = 384, 4
_HISTOGRAMS = {"flow": 1, "boundaries": 2, "edges": 1}
"""How many vector fields each histogram is taken of."""
WIDTHS = {
    "flow": 2 * _CODES,
    "flow_layout": 3 * _DIRECTIONS * _ZONES**2,
    "shape": _CODES,
    "shape_layout": _DIRECTIONS * _ZONES**2,
}
"""The kinds of descriptor, in the order in which they are returned."""


def optical_flow(grey: Tensor) -> Tensor:
    """Returns the flow (B, T - 1, 2, H, W) of grey clips, in pixels, by coarse-to-fine Lucas-Kanade."""
    levels = [(grey[:, :-1].flatten(0, 1), grey[:, 1:].flatten(0, 1))]
    for _ in range(_LEVELS - 1):
        levels.append((F.avg_pool2d(levels[-1][0], 2), F.avg_pool2d(levels[-1][1], 2)))
    flow = None
    for now, then in reversed(levels):
        if flow is not None:
            flow, side = 2 * F.interpolate(flow, scale_factor=2, mode="bilinear"), now.shape[-1]
            then = resample(then, coordinates(side, now) + flow * (2 / side))
        (x, y), t = gradients((now + then) / 2), then - now
        xx, xy, yy, xt, yt = box_blur(torch.cat([x * x, x * y, y * y, x * t, y * t], 1), 5).split(1, 1)
        xx, yy = xx + 2e-3, yy + 2e-3  # so that a plain surface gets no flow
        step = (torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], 1) / (xx * yy - xy * xy)).clamp(-1.5, 1.5)
        flow = step if flow is None else flow + step
    assert flow is not None
    return flow.unflatten(0, (-1, grey.shape[1] - 1))


class MotionDescriptors(nn.Module):
    """Maps clips (B, T, 3, H, W) with values from 0 to 1 to descriptors (B, STEPS, sum of WIDTHS).

    T must be a multiple of twice STEPS.
    """

    def __init__(self) -> None:
        super().__init__()
        angles = torch.arange(_DIRECTIONS) * (2 * math.pi / _DIRECTIONS)
        self.register_buffer(
            "directions", torch.stack([angles.cos(), angles.sin()], 1)[..., None, None], False
        )
        for name, fields in _HISTOGRAMS.items():
            self.register_buffer(name, _random_filters(name, 2 * fields * _DIRECTIONS), persistent=False)

    def forward(self, clips: Tensor) -> Tensor:
        frames, grey = clips.shape[1], shrink(clips.mean(2, keepdim=True), _SIDE)
        grey = grey - grey.mean((1, 3, 4), keepdim=True)
        grey = grey / (grey.square().mean((1, 3, 4), keepdim=True).sqrt() + 2 / 255)
        change = box_blur((grey[:, 1:] - grey[:, :-1]).abs(), 3)
        flow, change = (
            torch.cat([part, part[:, -1:]], 1).flatten(0, 1) for part in (optical_flow(grey), change)
        )
        edges = torch.cat(gradients(grey.flatten(0, 1)), 1)
        flow = (flow - _camera_motion(flow, edges)) * (change / (change + 0.03))
        speed, halved = _length(flow), F.avg_pool2d(flow, 2)
        boundaries = [self._histogram(torch.cat(gradients(part), 1)) for part in halved.split(1, 1)]
        cells = {
            "flow": F.avg_pool2d(self._histogram(halved), _CELL // 2),
            "boundaries": F.avg_pool2d(torch.cat(boundaries, 1), _CELL // 2),
            "edges": F.avg_pool2d(self._histogram(edges) * (speed / (speed + 0.3)), _CELL),
        }
        activity = box_blur(F.avg_pool2d(speed, _CELL).unflatten(0, (-1, STEPS, frames // STEPS)).mean(2), 3)
        activity = activity.square() / (activity + 0.3)
        activity = activity / (activity.sum((2, 3, 4), keepdim=True).mean(1, keepdim=True) + 1e-3)
        zones, codes, layouts = _zones(activity), {}, {}
        for name, cell in cells.items():
            # Each step's two halves stand side by side, so that a filter sees how the motion changes.
            pairs = cell.unflatten(0, (-1, STEPS, 2, frames // STEPS // 2)).mean(3)
            codes[name] = _codes(pairs.flatten(2, 3), self.get_buffer(name), activity)
            layouts[name] = (pairs.mean(2).flatten(3) @ zones[:, None]).flatten(2)
        flows = [codes["flow"], codes["boundaries"], layouts["flow"], layouts["boundaries"]]
        return torch.cat([*flows, codes["edges"], layouts["edges"]], 2).clamp(min=1e-8).sqrt()

    def _histogram(self, field: Tensor) -> Tensor:
        """Divides each vector's length between the two nearest of the directions."""
        overlap = math.cos(2 * math.pi / _DIRECTIONS)
        return (F.conv2d(field, self.get_buffer("directions")) - overlap * _length(field)).relu() / (
            1 - overlap
        )


def _length(field: Tensor) -> Tensor:
    return (field.square().sum(1, keepdim=True) + 1e-12).sqrt()


def _camera_motion(flow: Tensor, edges: Tensor) -> Tensor:
    """Returns each frame's prevailing flow, unless so little has texture that it would be the actor's."""
    texture = box_blur(edges.square().sum(1, keepdim=True), 5)
    weights = texture = texture / (texture + 5e-3)
    for _ in range(2):
        shift = (flow * weights).sum((2, 3), keepdim=True) / (weights.sum((2, 3), keepdim=True) + 1e-6)
        weights = texture / (1 + 25 * (flow - shift).square().sum(1, keepdim=True))
    return shift * (10 * texture.mean((2, 3), keepdim=True) - 2.5).clamp(0.0, 1.0)


def _zones(activity: Tensor) -> Tensor:
    """Returns (B, cells, zones): soft zones about the centre of the motion, scaled to its extent."""
    weights, places = (
        activity.sum(1).flatten(2).clamp(min=1e-9),
        coordinates(activity.shape[-1], activity).flatten(1),
    )
    weights = weights / weights.sum(2, keepdim=True)
    offsets = places - (weights * places).sum(2, keepdim=True)
    offsets = offsets / ((weights * offsets.square()).sum(2, keepdim=True).sqrt() + 0.05)
    zones = torch.exp(
        -2 * (offsets[..., None] - 1.5 * coordinates(_ZONES, activity).flatten(1)[:, None]).square().sum(1)
    )
    return zones / (zones.sum(1, keepdim=True) + 1e-6)


def _codes(cells: Tensor, filters: Tensor, activity: Tensor) -> Tensor:
    """Returns how strongly each filter answers to 3 × 3 cells, averaged over the places that move."""
    maps = F.pad((cells.flatten(0, 1) + 1e-12).sqrt(), (1, 1, 1, 1))
    contrast = F.avg_pool2d(maps.square().mean(1, keepdim=True), 3, 1).sqrt() + 1e-3
    answers = (F.conv2d(maps, filters) / contrast - 0.6).relu()
    return (answers.unflatten(0, (-1, STEPS)) * activity).sum((3, 4))


def _random_filters(name: str, channels: int) -> Tensor:
    """Returns filters of length 1 and mean 0. They come from a hash, so no library can change them."""
    random = hashlib.shake_128(name.encode()).digest(_CODES * channels * 9)
    filters = torch.tensor(list(random), dtype=torch.float32).view(_CODES, -1)
    return F.normalize(filters - filters.mean(1, keepdim=True)).view(_CODES, channels, 3, 3)
