"""One ONNX file that takes uint8 clips, and running such a file."""

import copy
import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kinema.acceleration.engine import Engine, Network, Outputs
from kinema.errors import KinemaError, first_line
from kinema.formats import FORMAT, current
from kinema.models.base import VideoModel
from kinema.models.layers import ConvNorm
from kinema.runs.metadata import ModelMetadata
from kinema.runs.tensors import HEADER
from kinema.runtime import Runtime

INPUT = "clips"


def require(*modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise KinemaError(f"ONNX needs {' and '.join(missing)}: install Kinema with its `export` extra")


def random_clips(metadata: ModelMetadata, count: int) -> Tensor:
    clip = metadata.clip
    return torch.randint(256, (count, clip.frames * clip.segment, 3, clip.size, clip.size), dtype=torch.uint8)


def write_onnx(model: VideoModel, metadata: ModelMetadata, path: Path) -> None:
    network = Network(copy.deepcopy(model).cpu(), metadata).eval().requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, ConvNorm):
            layer.fold()
    with _quiet():
        program = torch.onnx.export(
            network, (random_clips(metadata, 2),), input_names=[INPUT], output_names=Outputs._fields,
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), opset_version=18, dynamo=True, verbose=False,
        )  # fmt: skip
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(_metadata(metadata))
    program.save(path, external_data=False)


def _metadata(metadata: ModelMetadata) -> dict[str, str]:
    # The file takes one size alone, so three crops have that size too.
    document = metadata.model_copy(update={"clip": metadata.clip.replace(full_side_crops=False)}).model_dump()
    plain = {"classes": metadata.classes} | {
        name: getattr(metadata.clip, name) for name in ("frames", "size", "sampling", "span", "fit")
    }
    return {
        name: json.dumps(value) for name, value in (plain | {HEADER: {"format": FORMAT, **document}}).items()
    }


def quantise(source: Path, target: Path, batches: Iterable[Tensor]) -> None:
    """int8 weights and activations in the convolutions and matrix products, with ranges from `batches`."""
    import onnx
    from onnxruntime import quantization

    feeds = ({INPUT: batch.contiguous().numpy()} for batch in batches)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(feeds, None)

    graph = onnx.load(source).graph
    with _quiet():
        quantization.quantize_static(
            source, target, Reader(), per_channel=True, nodes_to_quantize=_worth_quantising(graph),
            activation_type=quantization.QuantType.QUInt8, weight_type=quantization.QuantType.QInt8,
            reduce_range=True,  # 7-bit weights: without VNNI, 8 bits overflow, and the file may go anywhere
            extra_options={"ForceQuantizeNoInputCheck": True},
        )  # fmt: skip


def _worth_quantising(graph: Any) -> list[str]:
    """Products with weights, and the cheap steps between convolutions, which then need not leave int8."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    passing = {"Relu", "MaxPool", "Reshape", "Transpose", "Slice", "Pad", "Concat", "Add"}
    chosen, quantised = [], set()
    for node in graph.node:
        operands = node.input if node.op_type in ("Add", "Concat") else node.input[:1]
        has_weights = node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in constants
        if has_weights and not any(part in node.input[1] for part in ("head", "deformers")):
            chosen.append(node.name)
            if node.op_type == "Conv" and len(constants[node.input[1]].dims) == 4:
                quantised.update(node.output)
        elif node.op_type in passing and all(name in quantised for name in operands):
            chosen.append(node.name)
            quantised.update(node.output)
    return chosen


def read_onnx(path: Path, runtime: Runtime) -> tuple[ModelMetadata, Engine]:
    require("onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = runtime.threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the decoders need the cores
    usable = ["CUDAExecutionProvider"] * (runtime.device.type == "cuda") + ["CPUExecutionProvider"]
    providers = [name for name in usable if name in onnxruntime.get_available_providers()]
    try:
        session = onnxruntime.InferenceSession(path, options, providers)
        document = json.loads(session.get_modelmeta().custom_metadata_map.get(HEADER, "null"))
    except Exception as error:  # onnxruntime's errors share no base class
        raise KinemaError(
            f"{path}: not an ONNX model, or a damaged one ({first_line(error)[-60:]})"
        ) from None

    def run(clips: Tensor) -> Outputs:
        return Outputs(*map(torch.from_numpy, session.run(None, {INPUT: clips.contiguous().numpy()})))

    return ModelMetadata.stored(current(document, path), path), run


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser talk about their own insides."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
