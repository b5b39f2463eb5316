"""Settings that turn the scores of sliding windows into segments."""

from kinema.config.base import Fraction, Group, about


class TimelineSettings(Group):
    """Timeline"""

    stride: float | None = about(None, "seconds between windows; by default a quarter of one", ge=0.01)
    smoothing: float | None = about(
        None, "seconds that scores are averaged over; half a window", ge=0, le=3600
    )
    shortest: float | None = about(None, "seconds that an event lasts at least; half a window", ge=0)
    merge_gap: float | None = about(None, "longest gap in seconds within one event; half a window", ge=0)
    threshold: Fraction | None = about(None, "least probability; the model's fitted ones, or else 0.5")
    background: str | None = about(None, "the class that means that nothing happens")
