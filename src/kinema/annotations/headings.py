"""What a column's heading says, going by its words and its unit."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from kinema.annotations.cells import visible
from kinema.annotations.events import split_named
from kinema.annotations.times import UNIT_WORDS


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


TIME_ROLES = ("start", "end", "duration")
# Within a role, the likelier words come first: of a `label` and a `category` column, the first is read.
_ROLE_WORDS = {
    "video": "video videos vid path filepath file files clip clips recording movie media footage "
    "fname datei fichier archivo folder directory dir",
    "label": "label labels class classes action actions behavior behaviors behaviour behaviours activity "
    "activities category categories gesture event annotation tag tags target exercise movement "
    "klasse verhalten classe comportement clase etiqueta",
    "split": "split splits subset set partition",
    "group": "group",
    "start": "start starts started starting begin begins beginning onset first from in "
    "anfang beginn von debut inicio inizio",
    "end": "end ends ended ending stop stops stopped finish finished offset last until till to out "
    "ende bis fin fine",
    "duration": "duration dur length len dauer duree duracion",
}
_RANKS = {
    word: (role, rank) for role, words in _ROLE_WORDS.items() for rank, word in enumerate(words.split())
}
_COUNTERS = _set("id idx index no nr num number")
_FILLER = _set("name names of the") | _COUNTERS
_QUALIFIERS = {
    "video": _set("source src input relative rel full absolute location url uri frame frames"),
    "label": _set("type code text true ground truth gt video clip"),
    "split": _set("data dataset type video clip train training val validation test"),
    "group": _set(""),
}
_TIME_WORDS = _set("time times timestamp timestamps timecode tc t ts zeit temps tiempo")
_SPAN_WORDS = _set("at point relative span segment seg bout interval trial video clip") | {
    word for word, (role, _) in _RANKS.items() if role == "label"
}
WEAK_WORDS = _set("first last from to in out von bis fine")
_OTHER_SPLIT_WORDS = _set("fold folds holdout")
_NOT_TIMES = _set(
    "date datetime day week month year dob age created modified updated fps rate hz speed velocity x y z "
    "width height size bytes weight mass confidence conf score probability prob likelihood quality rating "
    "note notes comment comments remark remarks description zone area room angle distance latitude "
    "longitude lat lon temperature temp cm px kg"
)
_OTHER_FACTS = _set(
    "id idx index no nr num number count row unnamed subject participant person actor animal mouse rat "
    "patient rater observer coder annotator camera cam cage session trial take run rep reps repetition "
    "version level dose condition total resolution channel channels"
)
_JOINABLE = {*_RANKS, *_FILLER, *_TIME_WORDS, *UNIT_WORDS, *_SPAN_WORDS, "data", "date"} - {"f", "m", "h"}
_UNSPLIT = {*_JOINABLE, *_NOT_TIMES, *_OTHER_FACTS, "dataset", "sets"}
_LONGEST_HEADING = 100


class Heading(NamedTuple):
    """The meaning of a heading."""

    role: str | None = None
    """Video, label, split, group, start, end or duration."""
    certain: bool = False
    """Whether every word of the heading agrees with the role."""
    rank: tuple[int, ...] = ()
    """Of several headings for one role, the lowest is the likeliest."""
    unit: str | None = None
    suggests: str | None = None
    """What the column seems to hold even if it is not used: "times", a "split" or some "other" fact."""
    words: tuple[str, ...] = ()


def words_in(heading: str) -> tuple[str, ...]:
    """Splits `startTime_s`, `Start time (s)` and `STARTTIME` into their words, in lower case."""
    plain = unicodedata.normalize("NFKD", visible(heading[:_LONGEST_HEADING]))
    plain = plain.replace("%", " percent ").replace("#", " number ")
    plain = "".join(letter for letter in plain if not unicodedata.combining(letter))
    plain = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|I[Dd])", " ", plain).casefold()
    return tuple(word for run in re.findall(r"[^\W\d_]+|\d+", plain) for word in _parts(run))


def _parts(run: str) -> tuple[str, ...]:
    """Splits words that were written together, such as `videopath` or `tstart`."""
    parts = None if run in _UNSPLIT else _fewest_words(run)
    return parts if parts and any(len(part) > 2 and part in _RANKS for part in parts) else (run,)


@lru_cache(maxsize=4096)
def _fewest_words(run: str) -> tuple[str, ...] | None:
    if not run:
        return ()
    options = [
        (run[:length], *rest)
        for length in range(1, len(run) + 1)
        if run[:length] in _JOINABLE and (rest := _fewest_words(run[length:])) is not None
    ]
    return min(options, key=len, default=None)


@lru_cache(maxsize=4096)
def meaning(heading: str) -> Heading:
    """Says what a heading means."""
    words = words_in(heading)
    found = _time_heading(words) or _text_heading(words) or Heading(suggests=_suggestion(words))
    return found._replace(words=words)


def _role_of(word: str) -> str | None:
    return _RANKS[word][0] if word in _RANKS else None


def _unit(words: tuple[str, ...]) -> str | None:
    """Returns the unit, or for a pattern such as hh:mm:ss the notation of `Notation.unit`."""
    units = [unit for word in words if (unit := UNIT_WORDS.get(word))]
    named = list(dict.fromkeys(units))
    if len(named) < 2 or named == ["seconds", "ms"]:
        return next(iter(named), None)
    clocks = {("hours", "minutes"): "hh:mm", ("minutes", "seconds", "frames"): "mm:ss:ff"}
    return clocks.get(tuple(named), "mm:ss")


def _before_origin(words: tuple[str, ...]) -> tuple[str, ...]:
    """Drops the words that only say where the clock begins, as in "End (s from start of video)"."""
    for place, word in enumerate(words):
        if word in ("from", "since", "after") and any(_role_of(each) in TIME_ROLES for each in words[:place]):
            return words[:place]
    return words


def _time_heading(words: tuple[str, ...]) -> Heading | None:
    unit = _unit(words)
    words = _before_origin(words)
    marks = [word for word in words if _role_of(word) in TIME_ROLES]
    if not marks:
        return None
    # "Start offset" is a start, and "time in s" is neither.
    strong = [word for word in marks if word not in WEAK_WORDS]
    if marks == ["in"] and words[0] != "in" and UNIT_WORDS.keys() & words[words.index("in") :]:
        return None
    mark = next((word for word in strong if word != "offset"), (strong or marks)[0])
    role = _RANKS[mark][0]
    if not _NOT_TIMES.isdisjoint(words):
        # "Start x" is no time, but "start (frames at 25 fps)" is one, in a unit that is not understood.
        return Heading(suggests="times") if strong and unit and "speed" not in words else None
    others = set(words) - {mark, "offset", *UNIT_WORDS} - WEAK_WORDS - _TIME_WORDS - _FILLER
    unknown = others - _SPAN_WORDS
    if role == "duration" and others & {"video", "file", "recording", "media", "total"}:
        return Heading(suggests="other")
    if not strong and unknown and not unit:
        return None
    if {_RANKS[word][0] for word in strong if word != "offset"} >= {"start", "end"}:
        return Heading(suggests="times")
    rank = (len(unknown), len(others), unit == "frames")
    if unit is None:  # "start index" may count frames or rows
        certain = not unknown and _COUNTERS.isdisjoint(words)
    else:  # "start (1/100 s)" is not in seconds, and "start (m)" may be in metres
        certain = not any(map(str.isdecimal, unknown)) and (
            unit != "minutes" or {"m", "mm"}.isdisjoint(words)
        )
    return Heading(role, certain, rank, unit, "times")


def _text_heading(words: tuple[str, ...]) -> Heading | None:
    options = []
    for role, qualifiers in _QUALIFIERS.items():
        if ranks := [_RANKS[word][1] for word in words if _role_of(word) == role]:
            others = {word for word in words if _role_of(word) != role}
            unknown = others - qualifiers - _FILLER - {"s"}
            numbered = not others.isdisjoint(_COUNTERS)
            if role == "group" and others - {"id", "name"}:
                continue
            if role in ("video", "label") and unknown & {*_NOT_TIMES, *_TIME_WORDS, *UNIT_WORDS, "count"}:
                continue
            rank = (len(unknown), numbered, min(ranks), len(words))
            options.append(Heading(role, not unknown, rank, suggests="split" if role == "split" else None))
    return min(options, key=lambda option: (option.rank[0], option.role == "video"), default=None)


def _suggestion(words: tuple[str, ...]) -> str | None:
    if not _NOT_TIMES.isdisjoint(words):
        return "other"
    rest = set(words) - {"is", "for", "in", "use", "used", "held", "hold", "out", "or", "cv", "data"}
    if not _OTHER_SPLIT_WORDS.isdisjoint(words) or (
        rest - {"valid"} and all(map(split_named, rest))  # "valid" more often marks rows that were checked
    ):
        return "split"
    counts = not {"n", "num", "nb", "total", "count", "of"}.isdisjoint(words)
    if not _TIME_WORDS.isdisjoint(words) or (_unit(words) and not counts and len(words[-1]) > 1):
        return "times"
    return "other" if counts or not _OTHER_FACTS.isdisjoint(words) else None
