"""Callbacks that tell of each epoch as it ends."""

from importlib.util import find_spec
from pathlib import Path

from kinema.errors import KinemaError
from kinema.files import PathLike
from kinema.progress import log
from kinema.training.state import EpochMetrics


def log_epoch(metrics: EpochMetrics, epochs: int) -> None:
    scored = "" if metrics.get("val_top1") is None else f", held out {metrics['val_top1']:.1%}"
    log.info(
        f"Epoch {metrics['epoch']}/{epochs}: loss {metrics['train_loss']:.3f}, "
        f"top-1 {metrics['train_top1']:.1%}{scored}, {metrics['clips_per_second']:.1f} clips/s"
    )


class TensorBoard:
    """A callback that writes each epoch's metrics to a folder that TensorBoard reads."""

    def __init__(self, folder: PathLike) -> None:
        if not find_spec("tensorboard"):
            raise KinemaError(
                "TensorBoard needs the tensorboard package: install Kinema with its `logs` extra"
            )
        self.folder = Path(folder)

    def __call__(self, metrics: EpochMetrics) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(self.folder)) as writer:
            for name, value in metrics.items():
                if value is not None:
                    tag = name.replace("val_", "val/").replace("train_", "train/")
                    writer.add_scalar(tag, value, metrics["epoch"])
