"""`kinema predict --timeline`: scanning many recordings, and saving what is found as the scan goes on."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from kinema.errors import KinemaError, UnreadableVideo, UsageError
from kinema.files import write_json
from kinema.inference.segments import Scored, SegmentRules
from kinema.outputs import NAME, Output, output_path
from kinema.preprocess.reader import Excerpt
from kinema.progress import log
from kinema.report import timeline as report
from kinema.training.interrupts import stop_requests
from kinema.workflows.recognizer import Recognizer, Timeline

_TABLES, _ONE_VIDEO_EACH = (".json", ".csv"), (".vtt", ".mp4")
_SECONDS_BETWEEN_SAVES = 30


class TimelineFiles:
    """The files that timelines are written to, each with the videos that it is for."""

    def __init__(
        self, outs: Sequence[str], model: str, given: Sequence[str], videos: Sequence[str], overwrite: bool
    ) -> None:
        """`given` are the files and folders as the user named them, and `videos` what was found in those."""
        self._files: dict[Output, list[str]] = {}
        self._by_video: dict[str, list[Output]] = defaultdict(list)
        for out in dict.fromkeys(outs):
            if not out.lower().endswith(_TABLES + _ONE_VIDEO_EACH):
                raise UsageError(f"{out}: a timeline is written as .json, .csv, .vtt or .mp4")
            targets = defaultdict(list)
            for video in dict.fromkeys(videos):
                targets[output_path(out, Excerpt.parse(video).path)].append(video)
            if out.lower().endswith(_ONE_VIDEO_EACH) and any(len(own) > 1 for own in targets.values()):
                raise UsageError(
                    f"{out}: each video needs a file of its own; put {NAME} in it, and "
                    "give the videos distinct names"
                )
            scanned = {Path(Excerpt.parse(video).path).resolve() for video in videos}
            for path, own in targets.items():
                if path.resolve() in scanned:
                    raise KinemaError(f"{path}: is an input of this command, and is never overwritten")
                output = Output(path, "predict", [model, *(own if NAME in out else given)], overwrite)
                self._files[output] = own
                for video in own:
                    self._by_video[video].append(output)
        self._unsaved: set[Output] = set()

    def changed(self, video: str) -> None:
        self._unsaved.update(output for output in self._by_video[video] if _suffix(output) != ".mp4")

    def save(self, found: dict[str, Timeline], unfinished: dict[str, float]) -> None:
        """Writes the tables and subtitles that have changed. `unfinished` says how far a video has come."""
        while self._unsaved:
            output = self._unsaved.pop()
            own = {video: found[video] for video in self._files[output] if video in found}
            if not own:
                continue
            with output.writing() as path:
                if _suffix(output) == ".csv":
                    report.write_table(path, {video: sorted(segments) for video, segments in own.items()})
                elif _suffix(output) == ".json":
                    write_json(path, [_entry(video, own[video], unfinished.get(video)) for video in own])
                else:
                    report.write_subtitles(path, sorted(*own.values()))

    def draw(self, video: str, source: Excerpt, timeline: Timeline, font: str | None) -> None:
        for output in self._by_video[video]:
            if _suffix(output) == ".mp4":
                with output.writing() as path:
                    report.write_labelled_video(path, source.path, timeline, font, source.fps)


def _suffix(output: Output) -> str:
    return output.path.suffix.lower()


def timelines(
    recognizer: Recognizer,
    videos: Sequence[str],
    files: TimelineFiles,
    rules: SegmentRules,
    fps: float | None = None,
    font: str | None = None,
) -> Generator[dict[str, Any], None, None]:
    """Yields an entry for each readable video. However the scan ends, the files hold what it had found."""
    found: dict[str, Timeline] = {}
    unfinished: dict[str, float] = {}
    saved_at = time.monotonic()

    def watch(video: str, stop_requested: Callable[[], bool]) -> Callable[[Scored], bool]:
        def go_on(scored: Scored) -> bool:
            nonlocal saved_at
            found[video], unfinished[video] = timeline, scored[0].start
            files.changed(video)
            if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                files.save(found, unfinished)
                files.changed(video)
                saved_at = time.monotonic()
            return not stop_requested()

        return go_on

    try:
        for video in videos:
            timeline = Timeline()
            try:
                with stop_requests() as stop_requested:
                    recognizer.fill_timeline(timeline, video, rules, fps, watch(video, stop_requested))
            except UnreadableVideo as error:
                log.warning(f"skipped {error}")
                continue
            found[video] = timeline
            files.changed(video)
            if stop_requested():
                yield _entry(video, timeline, unfinished.setdefault(video, 0))
                raise KinemaError(
                    f"interrupted at {unfinished[video]:.0f} s of {video}; what was found is kept"
                )
            unfinished.pop(video, None)
            yield _entry(video, timeline)
            files.draw(video, recognizer.excerpt(video, fps), timeline, font)
    finally:
        files.save(found, unfinished)


def _entry(video: str, timeline: Timeline, interrupted_at: float | None = None) -> dict[str, Any]:
    entry = timeline.document(video)
    return entry if interrupted_at is None else entry | {"interrupted_at": interrupted_at}
