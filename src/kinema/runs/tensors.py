"""A safetensors file with a JSON document in its header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kinema.errors import KinemaError, first_line
from kinema.files import replacing
from kinema.formats import FORMAT, current

HEADER = "kinema"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], document: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as scratch:
        try:
            scratch.touch()
            mode = scratch.stat().st_mode  # safetensors would leave the file readable by its owner alone
            save_file(plain, scratch, {HEADER: json.dumps({"format": FORMAT, **document})})
            scratch.chmod(mode)
        except SafetensorError as error:
            raise OSError(first_line(error)) from None


def read_tensors(path: Path, *, header_only: bool = False) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """The document is None in a safetensors file from elsewhere."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(HEADER)
            document = current(json.loads(text), path) if text else None
            names = [] if header_only else file.keys()
            return {name: file.get_tensor(name) for name in names}, document
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise KinemaError(f"{path}: not a Kinema model, or a damaged one ({first_line(error)})") from None
