"""The commands and their flags. Those of the settings come from their types."""

import argparse
import difflib
from collections.abc import Container, Iterable
from typing import Any, Literal, NoReturn, get_args, get_origin

from kinema import __version__
from kinema.config.base import Group
from kinema.config.clip import InputSettings
from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings, ProcessSettings
from kinema.config.model import ModelSettings
from kinema.config.settings import COMMON_SETTINGS
from kinema.config.timeline import TimelineSettings
from kinema.config.training import TrainSettings
from kinema.errors import UsageError

_TRAINING = ModelSettings, TrainSettings, InputSettings, DataSettings, MachineSettings, ProcessSettings
_DATA = "class folders, a table or list file, or a benchmark's folder"
_MODEL = "a run folder, its model.safetensors, an exported .onnx file, hf:OWNER/NAME, or xclip_b32 untrained"
_FPS = "frame rate of folders of numbered frames; by default the one given in training, or 30"
_FOLDS = "cv_fold", "cv_folds"
_SETTING = "setting "


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def add_training_settings(self, *groups: type[Group], show_all: bool) -> None:
        """There are too many for one screen, so `--help` shows the common ones."""
        self.add_argument("--help-all", action="help", help="show this help with every setting")
        self.add_settings(*groups, shown=None if show_all else COMMON_SETTINGS)
        self.epilog = (
            "--help-all shows every setting, and `kinema recipes default` prints their default values."
        )

    def add_settings(
        self, *groups: type[Group], without: Iterable[str] = (), shown: Container[str] | None = None
    ) -> None:
        """Only those that are given arrive, so that a recipe can supply the rest."""
        for group in groups:
            section = self.add_argument_group(group.__doc__)
            for name, field in group.leaves():
                if name in without:
                    continue
                options: dict[str, Any] = {"metavar": name.rpartition(".")[2].upper()}
                text = field.description or ""
                if field.annotation is bool:
                    options = {"action": argparse.BooleanOptionalAction}
                elif get_origin(field.annotation) is Literal and name != "model":
                    text += f" ({', '.join(get_args(field.annotation))})"
                text = text.replace("%", "%%") if shown is None or name in shown else argparse.SUPPRESS
                flag = "--" + name.replace("_", "-")
                section.add_argument(
                    flag, dest=_SETTING + name, default=argparse.SUPPRESS, help=text, **options
                )


def _commands(show_all: bool) -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="kinema", description="Teach a model to recognise actions in video.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"kinema {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, text: str, usage: str = "", **positional: str) -> _Parser:
        usage = " ".join(filter(None, ["%(prog)s", *map(str.upper, positional), usage, "[options]"]))
        own = commands.add_parser(
            name, help=text, description=text, usage=usage, allow_abbrev=False, prog=f"kinema {name}"
        )
        for argument, about in positional.items():
            own.add_argument(argument, metavar=argument.upper(), help=about)
        if name not in ("models", "recipes"):
            own.add_argument("--overwrite", action="store_true", help="replace a run or file that exists")
        own.add_argument("--json", dest="as_json", action="store_true", help="print one JSON document")
        return own

    own = command("demo", "make a small data set, train, evaluate and predict; offline")
    own.add_argument("--out", default="kinema-demo", help="folder to work in (kinema-demo)")
    own.add_settings(MachineSettings)

    own = command("check", "classes, counts, unreadable files and clips on both sides of a split", data=_DATA)
    own.add_argument("--quick", action="store_true", help="in a large set, read only each video's index")
    own.add_argument("--sheet", metavar="FILE.html", help="write a page of clips as the model will see them")
    own.add_training_settings(*_TRAINING[:4], show_all=show_all)

    own = command("train", "train a model", "--out RUN", data=_DATA)
    own.add_argument("--out", required=True, metavar="RUN", help="folder to write the run to")
    own.add_argument("--resume", action="store_true", help="go on from the last saved step")
    own.add_training_settings(*_TRAINING, show_all=show_all)

    own = command("evaluate", "score a model on labelled videos", model=_MODEL, data=_DATA)
    own.add_argument("--split", choices=("train", "val", "test"), help="by default val, or else test")
    own.add_argument("--views", metavar="CLIPSxCROPS", help="such as 10x3; by default the model's own")
    own.add_argument(
        "--out", metavar="FOLDER", help="write report.html, predictions.csv and scores.json here"
    )
    own.add_argument(
        "--timeline", action="store_true", help="score events in whole recordings, against a start/end table"
    )
    own.add_argument(
        "--fit-thresholds",
        action="store_true",
        help="with --timeline: store the best threshold of each class in the model",
    )
    own.add_settings(DataSettings, MachineSettings, ProcessSettings, without=_FOLDS)
    own.add_settings(TimelineSettings, without=("background",))

    own = command("predict", "label videos", "VIDEO...", model=_MODEL)
    own.add_argument(
        "videos", nargs="+", metavar="VIDEO", help="files, also as a.mp4#t=3,6, or folders to search"
    )
    own.add_argument("--labels", metavar="A,B", help="the classes in words, for a model such as xclip_b32")
    own.add_argument("--top", type=int, default=5, metavar="K", help="classes to show for each video (5)")
    own.add_argument("--views", metavar="CLIPSxCROPS", help="such as 10x3; by default the model's own")
    own.add_argument("--embeddings", metavar="FILE.npz", help="write one vector for each video")
    own.add_argument("--timeline", action="store_true", help="say when each action happens")
    own.add_argument(
        "--out",
        action="append",
        default=[],
        metavar="FILE",
        help="write the timeline as .csv, .json, .vtt or .mp4; {name} is the video's name; may be repeated",
    )
    own.add_argument("--fps", type=float, help=_FPS)
    own.add_argument("--font", metavar="FILE", help="for the labels drawn on an .mp4")
    own.add_settings(TimelineSettings, MachineSettings)

    own = command("explain", "write a page of pictures that shows why", model="a run folder", video="a video")
    own.add_argument("--label", metavar="NAME", help="the class to explain; by default the predicted one")
    own.add_argument("--against", metavar="MODEL", help="a second model to show beside it")
    own.add_argument("--fps", type=float, help=_FPS)
    own.add_argument("--out", metavar="FILE.html", help="by default VIDEO-explained.html in this folder")
    own.add_settings(MachineSettings)

    own = command("export", "write a model as one ONNX file", "--out FILE.onnx", model="a run folder")
    own.add_argument("--out", required=True, metavar="FILE.onnx")
    own.add_argument("--int8", action="store_true", help="smaller and faster; needs --calibrate")
    own.add_argument("--calibrate", metavar="DATA", help="the data that the model was trained on")
    own.add_settings(DataSettings, without=_FOLDS)

    own = command(
        "push", "upload a model to the Hugging Face Hub", model="a run folder", repository="OWNER/NAME"
    )
    own.add_argument("--public", action="store_true", help="a new repository is private without this")

    own = command(
        "prepare", "make a copy of a data set that is quick to sample", data=_DATA, out="a new folder"
    )
    own.add_argument("--short-side", type=int, default=256, metavar="PIXELS", help="of the copies (256)")
    own.add_settings(DataSettings, without=_FOLDS)

    own = command("compare", "train arms over several seeds and say which differences are real", data=_DATA)
    own.add_argument(
        "--vary", action="append", default=[], metavar="KEY=A,B", help="repeat it to cross settings"
    )
    own.add_argument("--arms", metavar="FILE", help="a TOML file of named arms, or the name of a shipped one")
    own.add_argument("--seeds", type=int, default=3, help="runs of each arm (3)")
    own.add_argument("--folds", type=int, help="cross-validate over this many grouped folds")
    own.add_argument("--measure", help="top1, top5, map, ece or frame_accuracy")
    own.add_argument("--estimate", action="store_true", help="only say how long it would take")
    own.add_argument("--out", default="kinema-compare", help="folder for runs and tables (kinema-compare)")
    own.add_training_settings(*_TRAINING, show_all=show_all)

    usage = "--model NAME --trained-on DATASET --classes FILE --out RUN"
    own = command(
        "import",
        "make a run folder of a published checkpoint",
        usage,
        file="a .pth, .pyth or .safetensors file",
    )
    own.add_argument("--model", required=True, metavar="NAME", help="see `kinema models`")
    own.add_argument(
        "--trained-on", required=True, metavar="DATASET", help="kinetics400, ssv1, ssv2, ucf101, ..."
    )
    own.add_argument(
        "--classes", required=True, metavar="FILE", help="class names, in the checkpoint's order"
    )
    own.add_argument("--out", required=True, metavar="RUN", help="folder to write the run to")
    own.add_settings(ModelSettings, InputSettings, without=("model",))

    command("models", "list the models with their parameters and GMACs")
    command("recipes", "list the recipes, or print one", "[NAME]").add_argument(
        "name", nargs="?", metavar="NAME"
    )
    return parser, commands.choices


def parse(argv: list[str]) -> dict[str, Any]:
    """The command's own arguments by name, and under "settings" those settings that were given."""
    parser, commands = _commands(show_all="--help-all" in argv)
    parsed, extra = parser.parse_known_args(argv or ["--help"])
    if extra:
        known = commands[parsed.command]._option_string_actions
        close = difflib.get_close_matches(extra[0].partition("=")[0], known, 1)
        commands[parsed.command].error(
            f"unknown argument {extra[0]}" + (f" (did you mean {close[0]}?)" if close else "")
        )
    values = vars(parsed)
    settings = {
        name.removeprefix(_SETTING): values.pop(name) for name in list(values) if name.startswith(_SETTING)
    }
    return values | {"settings": settings}
