"""Downloading pretrained weights. Nothing is printed, and without a network the error comes at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kinema.errors import KinemaError, first_line
from kinema.models.checkpoints import read_checkpoint


def url_weights(url: str) -> dict[str, Tensor]:
    """Returns the tensors of a file whose name ends in its hash. It is kept in torch.hub's cache."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        with _downloading(url):  # torch.hub's own loader would print to standard output
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2], progress=False)
    return read_checkpoint(path)


def hub_weights(source: str) -> dict[str, Tensor]:
    """Returns the tensors of the file OWNER/NAME/FILE on the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download

    repository, _, file = source.rpartition("/")
    with _downloading(source):
        _require_hub(repository, file)
        path = hf_hub_download(repository, file)
    return read_checkpoint(Path(path))


def timm_weights(name: str, **options: Any) -> dict[str, Tensor]:
    """Returns the pretrained state dict of a timm model that is built with these options."""
    import timm

    config = timm_config(name)
    with _downloading(name):
        if config.get("hf_hub_id"):
            files = config.get("hf_hub_filename") or "pytorch_model.bin"
            _require_hub(config["hf_hub_id"], "model.safetensors", "open_clip_model.safetensors", files)
        return timm.create_model(name, pretrained=True, **options).state_dict()


def timm_config(name: str) -> dict[str, Any]:
    """Returns what timm records of a model's weights and input, also for `hf-hub:` and `local-dir:` names.

    The result is empty for a name that timm does not know, which building the model reports.
    """
    from timm import models

    try:
        source, location = models.parse_model_name(name)
        if source not in ("hf-hub", "local-dir"):
            config = models.get_pretrained_cfg(name)
            return config.to_dict() if config else {}
    except (RuntimeError, ValueError, AssertionError):
        return {}
    with _downloading(name):
        if source == "local-dir":
            return models._hub.load_model_config_from_path(location)[0]
        _require_hub(location, "config.json")
        return models.load_model_config_from_hf(location)[0]


def _require_hub(repository: str, *files: str) -> None:
    """Asks the Hub once, unless one of the files is cached. Its client would retry for most of a minute."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    name, _, revision = repository.partition("@")
    cached = (hub.try_to_load_from_cache(name, file, revision=revision or None) for file in files)
    if any(isinstance(path, str) for path in cached):
        return
    try:
        url = hub.hf_hub_url(name, files[0], revision=revision or None)
        hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
    except HfHubHTTPError:
        return  # the Hub answered, so the download can say what is wrong


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each client has errors of its own
        raise KinemaError(
            f"cannot download the pretrained weights {name} ({first_line(error)}); connect to the network, "
            "give a file with --init FILE, or start from random weights with --init none"
        ) from None
