"""`kinema import`: turning a published checkpoint into a run folder that predicts."""

from pathlib import Path
from typing import Any

from kinema.config import recipes
from kinema.config.clip import ClipSettings, InputSettings
from kinema.config.keywords import takes_settings
from kinema.config.model import ModelSettings
from kinema.datasets.labels import read_class_file
from kinema.errors import KinemaError
from kinema.files import PathLike
from kinema.models import build, spec_of
from kinema.models.checkpoints import read_checkpoint
from kinema.models.weights import classes_in, load_weights
from kinema.names import class_key
from kinema.outputs import output_path
from kinema.preprocess.sampling import seconds_spanned
from kinema.runs.folder import RunFolder
from kinema.runs.metadata import ModelMetadata
from kinema.runs.tensors import write_tensors
from kinema.workflows.recognizer import Recognizer, load

# Seconds and frame rate of a typical clip, which set the window of a timeline.
_TYPICAL_CLIP = {"kinetics": (10, 30), "something": (4, 12), "small": (5, 25), "untrimmed": (120, 30)}


@takes_settings(ModelSettings, InputSettings)
def import_checkpoint(
    file: PathLike,
    out: PathLike,
    *,
    model: str,
    trained_on: str,
    classes: PathLike,
    overwrite: bool = False,
    **given: Any,
) -> Recognizer:
    """Makes a run folder of a published checkpoint, and returns its recognizer.

    `trained_on` decides sampling, normalisation and channel order, and the settings override them.
    A run that is already in `out` is replaced only with `overwrite`.
    """
    run = RunFolder(output_path(out, file))
    run.refuse_if_taken(overwrite)
    spec = spec_of(model)
    settings = spec.settings(recipes.published(spec, trained_on) | ClipSettings.dotted(given))
    typical = _TYPICAL_CLIP[recipes.datasets()[trained_on]]
    settings = settings.replace(span=settings.span or seconds_spanned(settings, *typical), init=file)
    names = read_class_file(Path(classes))
    if trained_on == "ssv1" and Path(classes).name == "something-something-v1-labels.csv":
        names.sort()  # the makers' file is in no order, and the models' authors numbered it alphabetically
    _check_class_order(names, spec.first_classes.get(trained_on, ()), classes)
    stored, network = read_checkpoint(Path(file)), build(settings, len(names))
    if (count := classes_in(network, stored)) not in (None, len(names)):
        raise KinemaError(f"{file} has {count} classes, but {classes} lists {len(names)}")
    load_weights(network, stored, origin=str(file))
    with run.claimed():
        run.refuse_if_taken(overwrite)  # another run may have begun and ended since the first look
        run.clear()
        metadata = ModelMetadata(clip=ClipSettings.part_of(settings), classes=names)
        write_tensors(run.weights, network.state_dict(), metadata.model_dump())
        run.write_config(settings, imported=str(file), trained_on=trained_on)
    return load(run.path)


def _check_class_order(names: list[str], first: tuple[str, ...], source: PathLike) -> None:
    """Refuses a list that has the checkpoint's `first` classes, but in other places than it numbers them."""
    listed = [class_key(name.replace("_", " ")) for name in names]
    if set(first) <= set(listed) and tuple(listed[: len(first)]) != first:
        raise KinemaError(
            f"{source}: is not in the checkpoint's order, so every label would be wrong; give the list "
            f"that this model's authors publish with it, which begins {', '.join(first)}"
        )
