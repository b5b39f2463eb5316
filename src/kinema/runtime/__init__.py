"""Where a model runs: the device, the precision, the threads and the group of processes."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from kinema import allocator, machine
from kinema.config.machine import MachineSettings
from kinema.errors import KinemaError
from kinema.runtime import devices, randomness, threads

Item = TypeVar("Item")
Value = TypeVar("Value")
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_LESS_MEMORY = "use fewer --frames or a smaller --size"
# How torch words it on a GPU, on a Unix CPU and on a Windows CPU, and how C++ does with GCC and with MSVC.
_OUT_OF_MEMORY = "out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "bad allocation"


@dataclass(frozen=True)
class Runtime:
    """The machine's settings as they were decided, and this process's place among those of the job."""

    device: torch.device
    precision: str
    threads: int
    workers: int
    rank: int = 0
    processes: int = 1

    @classmethod
    def choose(cls, wanted: MachineSettings, *, shared: bool = False) -> "Runtime":
        """Decides what the settings leave open.

        With `shared`, the work is split over the processes that torchrun or `--devices` started.
        """
        in_group = shared and int(os.environ.get("WORLD_SIZE", 1)) > 1
        device = devices.choose(wanted.device, in_group=in_group)
        precision = _fastest_precision(device) if wanted.precision == "auto" else wanted.precision
        # torchrun sets OMP_NUM_THREADS=1, which would leave most of a process's cores idle.
        chosen = machine.Parallelism.choose(wanted, machine.cores() if in_group else threads.count())
        if not in_group:
            return cls(device, precision, chosen.threads, chosen.workers)
        _join_group(device)
        return cls(device, precision, chosen.threads, chosen.workers, dist.get_rank(), dist.get_world_size())

    @property
    def is_main_process(self) -> bool:
        """Tells whether this is the one process that writes."""
        return self.rank == 0

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self.precision != "fp32"
        return torch.autocast(self.device.type, _DTYPES[self.precision] if mixed else None, enabled=mixed)

    @contextmanager
    def active(self, advice: str = _LESS_MEMORY) -> Iterator[None]:
        """Applies the thread count and the device within the block, and turns lack of memory into advice."""
        try:
            with threads.using(self.threads), _as_current(self.device):
                yield
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError) or any(words in str(error).lower() for words in _OUT_OF_MEMORY):
                raise KinemaError(f"out of memory on {self.device}: {advice}") from None
            raise

    @contextmanager
    def training(self, advice: str = _LESS_MEMORY) -> Iterator[None]:
        """Sets up all that training needs of the process, and restores it afterwards.

        That is `active`, `own_randomness`, and an allocator that reuses the memory of the last step.
        """
        with self.active(advice), self.own_randomness(), allocator.keeping_freed_memory():
            yield

    def map(
        self, work: Callable[[Item], Value], items: Iterable[Item], batch: int, *, item_bytes: int = 0
    ) -> Iterator[Value]:
        """Runs `work` over the items on the workers, as `machine.Parallelism.map` does for this device."""
        on_cpu = self.device.type == "cpu"
        return machine.Parallelism(self.threads, self.workers).map(
            work,
            items,
            batch,
            item_bytes=item_bytes,
            on_cpu=on_cpu,
            initializer=partial(threads.set_count, 1),
        )

    def to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def gather(self, value: Value) -> list[Value]:
        """Returns every process's value, by rank."""
        if self.processes == 1:
            return [value]
        values: list[Any] = [None] * self.processes
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, tensors: list[torch.Tensor]) -> None:
        """Gives every process the main process's values."""
        for tensor in tensors if self.processes > 1 else []:
            dist.broadcast(tensor, 0)

    def can_compile(self) -> bool:
        """Tries torch.compile, which needs a C++ compiler or Triton and says so only when it is run."""
        try:
            torch.compile(lambda x: x.sin() + 1)(torch.ones(2, device=self.device))
        except Exception:  # each backend fails in its own way
            return False
        return True

    def own_randomness(self) -> AbstractContextManager[Any]:
        """Reserves torch's generators for this thread, and leaves the caller's streams as they were."""
        return randomness.reserved(self.device)

    def seed(self, seed: int) -> None:
        """Seeds the generators of the CPU and this device, after letting other threads take a turn."""
        randomness.seed(seed, self.device)

    def all_reduce_any(self, *flags: bool) -> list[bool]:
        """Tells for each flag whether any process has set it. It runs on the CPU, so no GPU is waited for."""
        if self.processes == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes)
        return votes.bool().tolist()


def _join_group(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)  # NCCL sends objects through the current device
    if dist.is_initialized():
        return
    has_nccl = device.type == "cuda" and dist.is_nccl_available()  # Windows has none
    backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    if path := os.environ.get(machine.RENDEZVOUS_VARIABLE):
        rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        dist.init_process_group(backend, store=dist.FileStore(path, count), rank=rank, world_size=count)
    else:
        dist.init_process_group(backend)


def _as_current(device: torch.device) -> AbstractContextManager[Any]:
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


@cache
def cpu_has_bfloat16() -> bool:
    """Tells whether the processor has bfloat16 instructions, and oneDNN is there to use them."""
    return (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        with _as_current(device):
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and cpu_has_bfloat16() else "fp32"
