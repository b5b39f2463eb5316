"""Writing a model as one ONNX file that takes uint8 clips, in float32 or in int8."""

import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kinema.acceleration.engine import Network
from kinema.acceleration.folding import fold_batch_norm
from kinema.errors import KinemaError
from kinema.inference.engine import Outputs
from kinema.inference.onnx import INPUT
from kinema.models.base import VideoModel
from kinema.runs.checksum import seal, unsealed
from kinema.runs.metadata import ModelMetadata
from kinema.runs.tensors import HEADER
from kinema.video.picture import Pixels

_LARGEST_FILE = 2_000_000_000
_EXACT = "exact_"
"""Begins the names of the nodes that int8 leaves alone: a probe's optical flow, crop and head."""


def random_clips(metadata: ModelMetadata, count: int) -> Pixels:
    clip = metadata.clip
    shape = count, clip.frames * clip.segment, 3, clip.size, clip.size
    return np.random.default_rng(count).integers(256, size=shape, dtype=np.uint8)


def write_onnx(model: VideoModel, metadata: ModelMetadata, path: Path) -> None:
    network = Network(fold_batch_norm(model).cpu(), metadata).eval().requires_grad_(False)
    if (size := sum(tensor.nbytes for tensor in network.state_dict().values())) > _LARGEST_FILE:
        raise KinemaError(f"the model has {size / 1e9:.1f} GB of weights, and one ONNX file holds 2 GB")
    with _quiet():
        program = torch.onnx.export(
            network, (torch.from_numpy(random_clips(metadata, 2)),),
            input_names=[INPUT], output_names=Outputs._fields,
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), opset_version=18, dynamo=True, verbose=False,
        )  # fmt: skip
    assert program is not None
    for node in program.model.graph.all_nodes():
        if metadata.probe and ".encoders." not in node.metadata_props.get("pkg.torch.onnx.name_scopes", ""):
            node.name = f"{_EXACT}{node.name}"
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(_properties(metadata))
    program.save(path, external_data=False)
    seal(path)


def _properties(metadata: ModelMetadata) -> dict[str, str]:
    # The file takes one size alone, so three crops have that size too.
    document = metadata.model_copy(update={"clip": metadata.clip.replace(full_side_crops=False)}).model_dump()
    plain = {"classes": metadata.classes} | {
        name: getattr(metadata.clip, name) for name in ("frames", "size", "sampling", "span", "fit")
    }
    return {name: json.dumps(value) for name, value in (plain | {HEADER: unsealed(document)}).items()}


def quantise(source: Path, target: Path, metadata: ModelMetadata, batches: Iterable[Pixels]) -> None:
    """Makes the convolutions and matrix products int8, with ranges that are measured on `batches`."""
    import onnx
    from onnxruntime import quantization

    feeds = ({INPUT: np.ascontiguousarray(batch)} for batch in batches)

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
    quantised = onnx.load(target)
    onnx.helper.set_model_props(quantised, _properties(metadata))
    onnx.save(quantised, target)
    seal(target)


def _worth_quantising(graph: Any) -> list[str]:
    """Products with weights, and the cheap steps between convolutions, which then need not leave int8."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    passing = {"Relu", "MaxPool", "Reshape", "Transpose", "Slice", "Pad", "Concat", "Add"}
    chosen, quantised = [], set()
    for node in graph.node:
        if node.name.startswith(_EXACT):
            continue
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


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser talk about their own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
