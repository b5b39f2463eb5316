"""Device, precision, threads and the process group."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from kinema import allocator, machine
from kinema.config.machine import MachineSettings
from kinema.errors import KinemaError, UsageError

Item = TypeVar("Item")
Value = TypeVar("Value")
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    threads: int
    workers: int
    rank: int = 0
    processes: int = 1

    @classmethod
    def choose(cls, wanted: MachineSettings, *, shared: bool = False) -> "Runtime":
        """With `shared`, the work is split over the processes that torchrun or `--devices` started."""
        device = _device(wanted.device)
        precision = _fastest_precision(device) if wanted.precision == "auto" else wanted.precision
        in_group = shared and int(os.environ.get("WORLD_SIZE", 1)) > 1
        # torchrun sets OMP_NUM_THREADS=1, which would leave most of a process's cores idle.
        chosen = machine.Parallelism.choose(wanted, machine.cores() if in_group else torch.get_num_threads())
        allocator.keep_freed_memory()
        if not in_group:
            return cls(device, precision, chosen.threads, chosen.workers)
        if not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        return cls(device, precision, chosen.threads, chosen.workers, dist.get_rank(), dist.get_world_size())

    @property
    def is_main_process(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self.precision != "fp32"
        return torch.autocast(self.device.type, _DTYPES[self.precision] if mixed else None, enabled=mixed)

    @contextmanager
    def active(self, advice: str = "use fewer --frames or a smaller --size") -> Iterator[None]:
        """Applies the thread count, and turns running out of memory into advice."""
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            words = "can't allocate memory", "out of memory", "bad_alloc"
            if isinstance(error, MemoryError) or any(word in str(error) for word in words):
                raise KinemaError(f"out of memory on {self.device}: {advice}") from None
            raise
        finally:
            torch.set_num_threads(before)

    def map(
        self, work: Callable[[Item], Value], items: Iterable[Item], batch: int, *, item_bytes: int = 0
    ) -> Iterator[Value]:
        """Runs `work` over the items on the workers, as `machine.Parallelism.map` does for this device."""
        on_cpu = self.device.type == "cpu"
        return machine.Parallelism(self.threads, self.workers).map(
            work, items, batch, item_bytes=item_bytes, on_cpu=on_cpu, initializer=_use_one_thread
        )

    def to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        if self.processes == 1:
            return [value]
        values: list[Any] = [None] * self.processes
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, tensors: list[torch.Tensor]) -> None:
        """Gives every process the leader's values."""
        for tensor in tensors if self.processes > 1 else []:
            dist.broadcast(tensor, 0)

    def can_compile(self) -> bool:
        """torch.compile needs a C++ compiler or Triton, and says so only when it is first run."""
        try:
            torch.compile(lambda x: x.sin() + 1)(torch.ones(2, device=self.device))
        except Exception:  # each backend fails in its own way
            return False
        return True

    def own_randomness(self) -> AbstractContextManager[Any]:
        """Leaves the caller's random streams as they were."""
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def seed(self, seed: int) -> None:
        """Seeds the generator of this device alone; `torch.manual_seed` visits every backend."""
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.get_device_module(self.device).manual_seed(seed)

    def all_reduce_any(self, *flags: bool) -> list[bool]:
        """Each flag, true if it is so in any process. Stays on the host, so a GPU is not waited for."""
        if self.processes == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes)
        return votes.bool().tolist()


def _use_one_thread() -> None:
    """For a worker. OpenMP keeps a count for each thread, so the main thread's stays as it is."""
    torch.get_num_threads()  # else torch would set this thread up later, with the global count
    torch.set_num_threads(1)


def _device(wanted: str) -> torch.device:
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    kind = next(kind for kind, found in present.items() if found()) if wanted == "auto" else wanted
    if not present[kind]():
        raise UsageError(f"device = {kind!r}: torch finds no such device here")
    if kind != "cuda":
        return torch.device(kind)
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= torch.cuda.device_count():
        raise UsageError(f"more processes than this machine's {torch.cuda.device_count()} GPUs")
    torch.cuda.set_device(index)
    return torch.device(kind, index)


@cache
def cpu_has_bfloat16() -> bool:
    """Whether the processor has instructions for it, and oneDNN is there to use them."""
    return (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and cpu_has_bfloat16() else "fp32"
