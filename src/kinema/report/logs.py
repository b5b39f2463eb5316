"""Telling of each epoch as it ends: a line on standard error, and TensorBoard if it is asked for."""

from collections.abc import Callable
from importlib.util import find_spec

from kinema.config.settings import Settings
from kinema.errors import KinemaError
from kinema.progress import log
from kinema.runs.folder import RunFolder
from kinema.training.loop import Record


def epoch_logger(run: RunFolder, settings: Settings) -> Callable[[Record], None]:
    if settings.tensorboard and not find_spec("tensorboard"):
        raise KinemaError("--tensorboard needs the tensorboard package: install Kinema with its `logs` extra")

    def tell(record: Record) -> None:
        scored = "" if record.get("val_top1") is None else f", held out {record['val_top1']:.1%}"
        log.info(
            f"Epoch {record['epoch']}/{settings.epochs}: loss {record['train_loss']:.3f}, "
            f"top-1 {record['train_top1']:.1%}{scored}, {record['clips_per_second']:.1f} clips/s"
        )
        if settings.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            with SummaryWriter(str(run.path / "tensorboard")) as writer:
                for name, value in record.items():
                    if value is not None:
                        writer.add_scalar(
                            name.replace("val_", "val/").replace("train_", "train/"), value, record["epoch"]
                        )

    return tell
