"""Kinema's data, Ghost Motion and a GeoDeformer in your own training loop.

python examples/own_loop.py my-clips
"""

import sys

import torch
from torch.utils.data import DataLoader

import kinema


def main(data: str, epochs: int = 5) -> None:
    train = kinema.ClipDataset(data, "train", frames=4, size=32, augment=True)
    val = kinema.ClipDataset(data, "val", frames=4, size=32)

    model = kinema.optimize(kinema.create_model("geodeformer_xs", len(train.classes), frames=4, size=32))
    ghost = kinema.GhostMotion(probability=0.2)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)

    for epoch in range(1, epochs + 1):
        model.train()
        for clips, labels in DataLoader(train, batch_size=8, shuffle=True, num_workers=2):
            loss = kinema.smoothed_cross_entropy(model(ghost(clips)), labels, temperature=2)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

        model.eval()
        with torch.no_grad():
            right = sum((model(clips).argmax(1) == labels).sum() for clips, labels in DataLoader(val, 8))
        print(f"Epoch {epoch}: {right} of {len(val)} held-out clips are right")


if __name__ == "__main__":  # a DataLoader's worker processes may import this file again
    main(sys.argv[1])
