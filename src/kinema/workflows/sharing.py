"""`kinema push`, and loading what it has put on the Hugging Face Hub."""

import json
import os
import re
from pathlib import Path

from kinema.config.clip import HUB_PREFIX
from kinema.errors import KinemaError, UsageError, first_line
from kinema.files import PathLike, read_json
from kinema.formats import FORMAT
from kinema.models.downloads import MissingFile, read_published
from kinema.models.hub import HUB_NAME
from kinema.report.model_card import model_card
from kinema.runs.folder import RunFolder
from kinema.runs.metadata import WEIGHTS, ModelMetadata, weights_file
from kinema.runs.tensors import read_tensors
from kinema.workflows.held_out import own_fold

_ADVICE = "connect to the network"


def push(model: PathLike, repository: str, *, public: bool = False, overwrite: bool = False) -> str:
    """Uploads a run's weights and a model card as OWNER/NAME, and returns the name to load it by.

    A new repository is private unless `public` is set. One that holds files needs `overwrite`.
    """
    import huggingface_hub as hub

    repository, file = repository.removeprefix(HUB_PREFIX), weights_file(Path(model))
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UsageError(f"{repository}: name the repository as OWNER/NAME")
    if file.suffix != ".safetensors":
        raise UsageError(f"{model}: give a run folder or its {WEIGHTS}")
    metadata, run = ModelMetadata.from_document(read_tensors(file)[1], file), RunFolder(file.parent)
    scores = read_json(run.scores) if file == run.weights and run.scores.is_file() else None
    config = {"format": FORMAT, "settings": {"model": metadata.clip.model, "fold": own_fold(metadata, file)}}
    files: dict[str, Path | bytes] = {
        WEIGHTS: file,
        run.config.name: json.dumps(config).encode(),
        "README.md": model_card(repository, metadata, scores).encode(),
    }
    api = hub.HfApi(library_name="kinema")
    try:
        api.create_repo(repository, private=not public, exist_ok=True)
        if not overwrite and (taken := files.keys() & set(api.list_repo_files(repository))):
            raise KinemaError(f"{repository}: holds a {min(taken)} already; replace it with --overwrite")
        operations = [hub.CommitOperationAdd(name, content) for name, content in files.items()]
        api.create_commit(repository, operations, commit_message="Upload a Kinema model")
    except KinemaError:
        raise
    except Exception as error:  # the client has errors of many kinds
        raise KinemaError(
            f"cannot push to {repository} ({first_line(error)}); "
            "check the network, and sign in with `hf auth login`"
        ) from None
    return HUB_PREFIX + repository


def pushed_weights(name: str) -> Path | None:
    """Downloads the newest weights of hf:OWNER/NAME[@REVISION]. Returns None if it is no Kinema run."""
    if not HUB_NAME.fullmatch(name) or os.path.exists(name):
        return None
    source = name.removeprefix(HUB_PREFIX)
    try:
        config, commit = read_published(
            source, "config.json", lambda path: (read_json(path), path.parent.name), _ADVICE, newest=True
        )
    except MissingFile:
        raise KinemaError(f"{name}: has no config.json, so it is no model that Kinema reads") from None
    if not (isinstance(config, dict) and {"format", "settings"} <= config.keys()):
        return None
    return read_published(f"{source.partition('@')[0]}@{commit}", WEIGHTS, _verified, _ADVICE)


def _verified(path: Path) -> Path:
    read_tensors(path)
    return path
