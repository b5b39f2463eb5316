"""Downloading pretrained weights. Each is announced, and without a network the error comes at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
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
_INDEX = ".index.json"
_ADVICE = (
    "connect to the network, give a file with --init FILE, or start from random weights with --init none"
)
_FOLDER_ADVICE = "connect to the network, or give a folder that holds its files as the model"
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
    return read_published(repository, file, read_checkpoint, _ADVICE)


def transformers_weights(source: str) -> dict[str, Tensor]:
    """Returns the tensors of a model in transformers' layout, in a folder or at OWNER/NAME[@REVISION]."""
    for file in cached_first(source, [name + end for name in _WEIGHT_FILES for end in ("", _INDEX)]):
        with suppress(MissingFile):
            shards = read_published(source, file, _read_index) if file.endswith(_INDEX) else {file}
            parts = (read_published(source, shard, read_checkpoint) for shard in sorted(shards))
            return {key: tensor for part in parts for key, tensor in part.items()}
    raise KinemaError(f"{source}: has no complete {' or '.join(_WEIGHT_FILES)}")


def _read_index(path: Path) -> set[str]:
    index = read_json(path)
    if not (isinstance(index, dict) and isinstance(index.get("weight_map"), dict)):
        raise KinemaError(f"{path}: lists no weights")
    return set(map(str, index["weight_map"].values()))


def cached_first(source: str, files: Sequence[str]) -> list[str]:
    """Orders the names that a file may have so that one which was downloaded is found without a network."""
    if Path(source).is_absolute():
        return list(files)
    return sorted(files, key=lambda file: not isinstance(_cached(source, file), str))


def _cached(repository: str, file: str) -> object:
    """Returns the cached file's path as text, None if nothing is known, or a mark that there is none."""
    from huggingface_hub import try_to_load_from_cache

    name, _, revision = repository.partition("@")
    return try_to_load_from_cache(name, file, revision=revision or None)


def read_published(
    source: str,
    file: str,
    read: Callable[[Path], Content],
    advice: str = _FOLDER_ADVICE,
    *,
    newest: bool = False,
) -> Content:
    """Reads a file of a folder or of OWNER/NAME[@REVISION]. A damaged cached file is fetched again.

    So is, with `newest`, one that the Hub has replaced since.
    """
    if Path(source).is_absolute():
        if not Path(source, file).is_file():
            raise MissingFile(f"{source}: has no {file}")
        return read(Path(source, file))
    path = _hub_file(source, file, advice, again=newest and _is_outdated(source, file))
    try:
        return read(path)
    except KinemaError:
        log.warning(f"{path} is damaged, so it is downloaded again")
    path = _hub_file(source, file, advice, again=True)
    try:
        return read(path)
    except KinemaError as error:
        raise KinemaError(f"{error}; it came so twice, so check the network's proxy and try again") from None


def _is_outdated(repository: str, file: str) -> bool:
    import huggingface_hub as hub

    name, _, revision = repository.partition("@")
    if isinstance(cached := _cached(repository, file), str):
        with suppress(Exception):  # without a network, the cached file is the newest that is known
            url = hub.hf_hub_url(name, file, revision=revision or None)
            newest = hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT).commit_hash
            return newest != Path(cached).parent.name
    return False


def _hub_file(repository: str, file: str, advice: str, *, again: bool = False) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.errors import (
        EntryNotFoundError,
        HfHubHTTPError,
        RepositoryNotFoundError,
        RevisionNotFoundError,
    )

    name, _, revision = repository.partition("@")
    with _downloading(f"{name}/{file}", advice):
        cached = None if again else _cached(repository, file)
        if isinstance(cached, str):
            return Path(cached)
        try:
            if cached is None:
                with suppress(
                    EntryNotFoundError
                ):  # the download has the cache remember that, for offline use
                    _announce(name, file, revision or None)
                return Path(hub.hf_hub_download(name, file, revision=revision or None, force_download=again))
        except (RepositoryNotFoundError, RevisionNotFoundError):
            raise KinemaError(
                f"{repository}: the Hub has no such model, or it is private or gated; "
                "check the name, or sign in with `hf auth login`"
            ) from None
        except HfHubHTTPError as error:  # a mirror may not say what it is that it lacks
            if error.response.status_code != HTTPStatus.NOT_FOUND:
                raise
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
    from huggingface_hub.errors import HfHubHTTPError

    name, _, revision = repository.partition("@")
    if not any(isinstance(_cached(repository, file), str) for file in files):
        with suppress(HfHubHTTPError):  # the Hub answered, so the download can say what is wrong
            _announce(name, files[0], revision or None)


def _announce(name: str, file: str, revision: str | None) -> None:
    """Says what is about to be downloaded, if it is large. Without a network this raises at once."""
    import huggingface_hub as hub

    url = hub.hf_hub_url(name, file, revision=revision)
    size = hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT).size or 0
    if size >= _BYTES_WORTH_A_NOTE:
        log.info(f"Downloading {name}/{file} ({size / 1e6:,.0f} MB), once, into {hub.constants.HF_HUB_CACHE}")


@contextmanager
def _downloading(name: str, advice: str = _ADVICE) -> Iterator[None]:
    try:
        yield
    except KinemaError:
        raise
    except Exception as error:  # each client has errors of its own
        raise KinemaError(f"cannot download {name} ({first_line(error)}); {advice}") from None
