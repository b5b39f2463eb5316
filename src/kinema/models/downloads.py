"""Downloading pretrained weights. Each is announced, and without a network the error comes at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from kinema.errors import KinemaError, first_line
from kinema.files import read_json
from kinema.models.checkpoints import read_checkpoint
from kinema.progress import log

Content = TypeVar("Content")
_WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"
_BYTES_WORTH_A_NOTE = 10**6


class MissingFile(KinemaError):
    """A folder or a repository on the Hub lacks a file."""


def url_weights(url: str) -> dict[str, Tensor]:
    """Returns the tensors of a file whose name ends in its hash. It is kept in torch.hub's cache."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        with _downloading(url):  # torch.hub's own loader would print to standard output
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2], progress=False)
    return read_checkpoint(path)


def hub_weights(source: str) -> dict[str, Tensor]:
    """Returns the tensors of the file OWNER/NAME[@REVISION]/FILE on the Hugging Face Hub."""
    repository, _, file = source.rpartition("/")
    return read_published(repository, file, read_checkpoint)


def transformers_weights(source: str) -> dict[str, Tensor]:
    """Returns the tensors of a model in transformers' layout, in a folder or at OWNER/NAME[@REVISION]."""
    for file in _WEIGHT_FILES:
        with suppress(MissingFile):
            return read_published(source, file, read_checkpoint)
        with suppress(MissingFile):
            shards = set(read_published(source, f"{file}.index.json", read_json)["weight_map"].values())
            parts = (read_published(source, shard, read_checkpoint) for shard in sorted(shards))
            return {key: tensor for part in parts for key, tensor in part.items()}
    raise KinemaError(f"{source}: has no complete {' or '.join(_WEIGHT_FILES)}")


def read_published(source: str, file: str, read: Callable[[Path], Content]) -> Content:
    """Reads a file of a folder or of OWNER/NAME[@REVISION]. A damaged cached file is fetched again."""
    if Path(source).is_absolute():
        if not Path(source, file).is_file():
            raise MissingFile(f"{source}: has no {file}")
        return read(Path(source, file))
    path = _hub_file(source, file)
    try:
        return read(path)
    except KinemaError:
        log.warning(f"{path} is damaged, so it is downloaded again")
    path = _hub_file(source, file, again=True)
    try:
        return read(path)
    except KinemaError as error:
        raise KinemaError(f"{error}; it came so twice, so check the network's proxy and try again") from None


def _hub_file(repository: str, file: str, *, again: bool = False) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    name, _, revision = repository.partition("@")
    with _downloading(f"{name}/{file}"):
        cached = None if again else hub.try_to_load_from_cache(name, file, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
        try:
            if cached is None:
                _announce(name, file, revision or None)
                return Path(hub.hf_hub_download(name, file, revision=revision or None, force_download=again))
        except RemoteEntryNotFoundError:
            pass  # the cache remembers this, so that it is known offline too
    raise MissingFile(f"{name}: has no {file}")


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

    name, _, revision = repository.partition("@")
    cached = (hub.try_to_load_from_cache(name, file, revision=revision or None) for file in files)
    if not any(isinstance(path, str) for path in cached):
        _announce(name, files[0], revision or None)


def _announce(name: str, file: str, revision: str | None) -> None:
    """Says what is about to be downloaded, if it is large. Without a network this raises at once."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    try:
        url = hub.hf_hub_url(name, file, revision=revision)
        size = hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT).size or 0
    except HfHubHTTPError:
        return  # the Hub answered, so the download can say what is wrong
    if size >= _BYTES_WORTH_A_NOTE:
        log.info(f"Downloading {name}/{file} ({size / 1e6:,.0f} MB), once, into {hub.constants.HF_HUB_CACHE}")


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each client has errors of its own
        raise KinemaError(
            f"cannot download the pretrained weights {name} ({first_line(error)}); connect to the network, "
            "give a file with --init FILE, or start from random weights with --init none"
        ) from None
