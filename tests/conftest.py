import os
import shutil

import pytest
from hypothesis import settings

from support import TINY, run

settings.register_profile("kinema", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("kinema")
if "PYTEST_XDIST_WORKER" in os.environ:  # the test processes are one a core already
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["KINEMA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    import torch  # not before the thread count above is set

    torch.manual_seed(0)


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Three classes of generated clips, with 6 to train on and 3 to score each. Not to be changed."""
    from kinema.workflows.synthetic import write_motion_set

    folder = tmp_path_factory.mktemp("clips")
    write_motion_set(folder, {"train": 6, "val": 3}, ("grow", "left", "right"))
    return folder


@pytest.fixture
def own_clips(clips, tmp_path):
    return shutil.copytree(clips, tmp_path / "clips")


@pytest.fixture(scope="session")
def trained(clips, tmp_path_factory):
    """A finished run on `clips`. Not to be changed."""
    folder = tmp_path_factory.mktemp("runs") / "trained"
    run("train", clips, "--out", folder, *TINY, "--epochs", 3, "--temperature", 2, "--head", "mean")
    return folder


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a tiny X-CLIP with random weights."""
    from tiny_transformers import reference, save

    return save(reference("xclip"), tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def tiny_default(tiny_encoder, monkeypatch):
    """Puts the tiny encoder in the place of those that `--model auto` downloads."""
    from tiny_transformers import use_in_probes

    use_in_probes(tiny_encoder, monkeypatch)


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    """A run on 2 s clips of red, blue and idle, which is its background. Not to be changed."""
    from colours import COLOURS, film, train_on_colours

    folder = tmp_path_factory.mktemp("colour-model")
    for number, label in enumerate(list(COLOURS) * 5):
        film(folder / "clips" / label / f"{number}.mp4", [(label, 2)], 100 + number)
    train_on_colours(folder / "clips", folder / "run", "--background", "idle")
    return folder / "run"
