"""Class folders, with or without train/, val/ and test/ above them."""

import os
from pathlib import Path

from kinema.datasets.sample import Dataset, Sample, split_named
from kinema.errors import KinemaError, some
from kinema.video.names import find_videos


def read_folders(folder: Path) -> Dataset:
    root = str(folder)
    found = [
        (path, os.path.relpath(path, root).split(os.sep)) for path in find_videos(root, may_be_frames=False)
    ]
    tops = {parts[0] for _, parts in found if len(parts) > 1}
    # A folder named "train" with videos straight in it is a class: some people film trains.
    splits = {parts[0] for _, parts in found if len(parts) > 2 and split_named(parts[0])}
    others = sorted(top for top in tops if not split_named(top))
    if splits and others:
        raise KinemaError(
            f"{folder}: holds both splits ({some(sorted(splits))}) and other folders "
            f"of videos ({some(others)}); "
            "move those into a split, or out of the folder"
        )
    if len(tops) > 1 and not splits and not others:
        raise KinemaError(f"{folder}: its splits hold no class folders, such as {folder}/train/wave/a.mp4")
    depth = 1 if splits else 0
    dataset = Dataset(root, [], from_folders=True)
    for path, parts in found:
        if len(parts) > depth + 1:
            dataset.samples.append(Sample(path, (parts[depth],), split_named(parts[0]) if splits else None))
        else:
            dataset.unlabelled.append(path)
    return dataset
