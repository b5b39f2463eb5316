"""Recomputing cheap activations in the backward pass on a CPU, rather than keeping them until then.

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

from kinema.acceleration.kernels import is_eager

Getter = Callable[[], Tensor]


class _Memory:
    """This is a tensor's storage, or the way to compute it. It lives until its last reader is done."""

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
    """Turns recomputation on for a forward pass, unless the caller decides what is saved.

    `torch.utils.checkpoint` and `save_on_cpu` do so through hooks, which ours would displace.
    """
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is not None:
        yield
        return
    token = _saved.set(WeakKeyDictionary())
    try:
        with saved_tensors_hooks(_getter, lambda getter: getter()):
            yield
    finally:
        _saved.reset(token)


def recompute_in_backward(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Returns `function(*inputs)` and does not keep it. It must be deterministic and give no view."""
    result = function(*inputs)
    return _discard_until_backward(result, function, *inputs) if _applies_to(result) else result


def norm_and_relu(norm: nn.BatchNorm2d, raw: Tensor) -> Tensor:
    """Does the same for batch norm and a ReLU. The second time, the batch's statistics are known."""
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

    return _discard_until_backward(normed.relu_(), again, raw)


def _applies_to(result: Tensor) -> bool:
    return is_eager() and result.requires_grad and _saved.get() is not None and _is_ordinary(result)


def _discard_until_backward(result: Tensor, make: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    getters, strides = [_getter(tensor) for tensor in inputs], _strides(result)

    def remake() -> Tensor:
        made = make(*(getter() for getter in getters))
        assert _strides(made) == strides, "made again in another memory order"
        return made

    _memory_of(result).content = remake
    return result


def _strides(tensor: Tensor) -> list[int]:
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def _is_ordinary(tensor: Tensor) -> bool:
    """Says whether a tensor is fully described by its storage and strides. A user's layer may save others."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_complex() or tensor.is_neg())
        and (tensor._base is None or tensor._base.dtype == tensor.dtype)
    )


def _memory_of(tensor: Tensor) -> _Memory:
    saved, storage = _saved.get(), tensor.untyped_storage()
    assert saved is not None
    if storage not in saved or saved[storage].version != tensor._version:
        saved[storage] = _Memory(tensor)
    return saved[storage]


def _getter(tensor: Tensor) -> Getter:
    if not _is_ordinary(tensor):
        detached = tensor.detach()
        return lambda: detached
    memory, view = _memory_of(tensor), (tensor.shape, tensor.stride(), tensor.storage_offset())
    return lambda: memory.read().as_strided(*view)
