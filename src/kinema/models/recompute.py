"""Cheap results that a CPU makes again for the backward pass, rather than keeping them until then.

Much of what autograd would keep is one elementwise step away from something else that it keeps.
A compiler makes this choice itself, and on a GPU such steps are dear beside the products.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

Getter = Callable[[], Tensor]


class _Memory:
    """A tensor's storage, or the way to make it. Once made, it lives until its last reader is done."""

    def __init__(self, tensor: Tensor) -> None:
        self.content: Tensor | Getter = tensor.detach()
        self.version = tensor._version

    def read(self) -> Tensor:
        if not isinstance(self.content, Tensor):
            with torch.no_grad():
                self.content = self.content()
            self.version = self.content._version
        if self.content._version != self.version:  # autograd leaves this check to whoever sets hooks
            raise RuntimeError("a tensor that the backward pass needs has been modified in place")
        return self.content


_saved: ContextVar[WeakKeyDictionary[torch.UntypedStorage, _Memory] | None] = ContextVar(
    "saved", default=None
)


@contextmanager
def recomputing() -> Iterator[None]:
    """Around a forward pass; outside it, everything is kept as usual."""
    token = _saved.set(WeakKeyDictionary())
    try:
        with saved_tensors_hooks(_getter, lambda getter: getter()):
            yield
    finally:
        _saved.reset(token)


def cheaply(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`function(*inputs)`, now and again for the backward pass. It must give a new tensor, without chance."""
    result = function(*inputs)
    return _forgotten(result, function, *inputs) if _applies_to(result) else result


def norm_and_relu(norm: nn.BatchNorm2d, raw: Tensor) -> Tensor:
    """Likewise for batch norm and a ReLU; the second time, the batch's statistics are known."""
    normed = norm(raw)
    node: Any = normed.grad_fn if _applies_to(normed) else None
    if node is None or node.name() != "NativeBatchNormBackward0":
        return normed.relu_()
    mean, scale, shift = node._saved_result1, node._saved_result2 * norm.weight.detach(), norm.bias

    def again(raw: Tensor) -> Tensor:
        normed = torch.native_batch_norm(raw, scale, shift, mean, torch.ones_like(mean), False, 0, 0)[0]
        # A float is negative where its bits as an integer are, and those need no widening to be compared.
        (normed.view(torch.int16) if normed.element_size() == 2 else normed).clamp_min_(0)
        return normed

    return _forgotten(normed.relu_(), again, raw)


def _applies_to(result: Tensor) -> bool:
    return not torch.compiler.is_compiling() and result.requires_grad and _saved.get() is not None


def _forgotten(result: Tensor, make: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    getters, strides = [_getter(tensor) for tensor in inputs], _strides(result)

    def remake() -> Tensor:
        made = make(*(getter() for getter in getters))
        assert _strides(made) == strides, "made again in another memory order"
        return made

    _memory_of(result).content = remake
    return result


def _strides(tensor: Tensor) -> list[int]:
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def _memory_of(tensor: Tensor) -> _Memory:
    saved, storage = _saved.get(), tensor.untyped_storage()
    assert saved is not None
    if storage not in saved or saved[storage].version != tensor._version:
        saved[storage] = _Memory(tensor)
    return saved[storage]


def _getter(tensor: Tensor) -> Getter:
    memory, view = _memory_of(tensor), (tensor.shape, tensor.stride(), tensor.storage_offset())
    return lambda: memory.read().as_strided(*view)
