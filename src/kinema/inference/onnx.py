"""Running an exported model in ONNX Runtime."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from kinema.config.machine import MachineSettings
from kinema.errors import KinemaError, UsageError, first_line
from kinema.inference.engine import Outputs, Placement
from kinema.machine import Parallelism
from kinema.preprocess.reader import as_bytes
from kinema.runs.checksum import verified
from kinema.runs.metadata import ModelMetadata
from kinema.runs.tensors import HEADER
from kinema.video.picture import Pixels

INPUT = "clips"
_PROVIDERS = {"cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}


def require(*modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise KinemaError(f"ONNX needs {' and '.join(missing)}: install Kinema with its `export` extra")


class OnnxEngine:
    """Runs an exported file, and holds the metadata that is stored in it."""

    def __init__(self, path: Path, wanted: MachineSettings) -> None:
        require("onnxruntime")
        import onnxruntime

        parallelism, options = Parallelism.choose(wanted), onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = parallelism.threads, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # decoders need the cores
        providers = [
            name
            for device, name in _PROVIDERS.items()
            if name in onnxruntime.get_available_providers() and device in (wanted.device, "cpu")
        ]
        if wanted.device == "auto" and _PROVIDERS["cuda"] in onnxruntime.get_available_providers():
            providers.insert(0, _PROVIDERS["cuda"])
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers)
            document = json.loads(self._session.get_modelmeta().custom_metadata_map.get(HEADER, "null"))
        except Exception as error:  # onnxruntime's errors share no base class
            raise KinemaError(
                f"{path}: not an ONNX model, or a damaged one ({first_line(error)[-60:]})"
            ) from None
        self.metadata = ModelMetadata.from_document(verified(document, path), path)
        # A provider that fails to start is dropped without an error, so ask the session.
        device = "cuda" if _PROVIDERS["cuda"] in self._session.get_providers() else "cpu"
        if wanted.device not in ("auto", device):
            raise UsageError(
                f"device = {wanted.device!r}: ONNX Runtime cannot run {path} there; "
                "use --device cpu, or install onnxruntime-gpu for CUDA"
            )
        self.placement = Placement(device, "as exported", parallelism)

    def __call__(self, clips: Pixels) -> Outputs:
        return Outputs(*self._session.run(None, {INPUT: np.ascontiguousarray(as_bytes(clips))}))
