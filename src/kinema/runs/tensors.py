"""A safetensors file with a JSON document in its header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from kinema.errors import KinemaError, first_line
from kinema.files import replacing
from kinema.formats import Document
from kinema.runs.checksum import seal, unsealed, verified

if TYPE_CHECKING:
    from torch import Tensor

HEADER = "kinema"
OVERFLOW = "kinema.document"
"""A document that is too long for the header is stored as the bytes of a tensor with this name."""
LONGEST_HEADER = 64 * 2**20  # safetensors refuses a header of over 100 MB


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], document: Mapping[str, Any]) -> None:
    from safetensors.torch import load, save_file

    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = json.dumps(unsealed(document))
    if len(header) > LONGEST_HEADER:
        import numpy as np
        from safetensors.numpy import save

        plain |= load(save({OVERFLOW: np.frombuffer(json.dumps(document).encode(), np.uint8)}))
        header = json.dumps(unsealed({}))
    with replacing(path) as scratch:
        try:
            scratch.touch()
            mode = scratch.stat().st_mode  # safetensors would leave the file readable by its owner alone
            save_file(plain, scratch, {HEADER: header})
            scratch.chmod(mode)
        except SafetensorError as error:
            raise OSError(first_line(error)) from None
        seal(scratch)


def read_tensors(path: Path, *, header_only: bool = False) -> tuple[dict[str, "Tensor"], Document | None]:
    """Returns the tensors and the document, which is None in a safetensors file from elsewhere."""
    try:
        with safe_open(path, "np" if header_only else "pt") as file:
            text, names = (file.metadata() or {}).get(HEADER), file.keys()
            document = verified(json.loads(text), path) if text else None
            if OVERFLOW in names:
                stored = file.get_tensor(OVERFLOW)
                document = json.loads((stored if header_only else stored.numpy()).tobytes())
            wanted = [] if header_only else [name for name in names if name != OVERFLOW]
            return {name: file.get_tensor(name) for name in wanted}, document
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise KinemaError(f"{path}: not a safetensors file, or a damaged one ({first_line(error)})") from None
