"""Class folders, with or without train/, val/ and test/ above them."""

import os
from pathlib import Path

from kinema.annotations.events import split_named
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import KinemaError, some
from kinema.video.names import find_videos, listing


def read_folders(folder: Path) -> Dataset:
    root = str(folder)
    passed_over: list[str] = []
    videos = find_videos(root, may_be_frames=False, passed_over=passed_over)
    found = [(path, os.path.relpath(path, root).split(os.sep)) for path in videos]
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
    dataset = Dataset(root, [], from_folders=True, passed_over=sorted(passed_over))
    for path, parts in found:
        if len(parts) > depth + 1:
            dataset.samples.append(Sample(path, (parts[depth],), split_named(parts[0]) if splits else None))
        else:
            dataset.unlabelled.append(path)
    filled = {tuple(parts[: depth + 1]) for _, parts in found if len(parts) > depth + 1}
    above = [(name,) for name in listing(root)[0] if split_named(name)] if splits else [()]
    classes = [(*split, name) for split in above for name in listing(os.path.join(root, *split))[0]]
    dataset.empty_classes = ["/".join(parts) for parts in classes if parts not in filled]
    return dataset
