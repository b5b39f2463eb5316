"""Your own module, trained by Kinema, with a callback that stops when the held-out loss no longer falls.

python examples/own_model.py my-clips my-run
"""

import sys

from torch import Tensor, nn

import kinema


class SmallNet(nn.Module):
    """Maps normalised clips (B, T, 3, H, W) to logits."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv3d(3, 24, (3, 5, 5), (1, 2, 2), (1, 2, 2)),
            nn.GELU(),
            nn.Conv3d(24, 48, 3, 2, 1),
            nn.GELU(),
            nn.AdaptiveMaxPool3d(1),
            nn.Flatten(),
            nn.Linear(48, num_classes),
        )

    def forward(self, clips: Tensor) -> Tensor:
        return self.layers(clips.transpose(1, 2))


losses: list[float] = []


def stop_early(metrics: dict[str, float]) -> bool:
    losses.append(metrics["val_loss"])
    return min(losses[-5:]) > min(losses)


data, run = sys.argv[1:]
classes = kinema.check(data, quick=True).classes
kinema.train(
    data, run, model=SmallNet(len(classes)), size=32, input="motion", epochs=30, callbacks=[stop_early]
)

# A run holds weights and no code, so loading it takes the module again.
recognizer = kinema.load(run, module=SmallNet(len(classes)))
print(f"{len(losses)} epochs")
print(recognizer.evaluate(data))
