"""Settings of the device, the threads and the processes."""

from typing import Literal

from kinema.config.base import Group, about


class MachineSettings(Group):
    """Machine"""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = about("auto", "auto is bf16 where it is native")
    device: Literal["auto", "cpu", "cuda", "mps"] = about("auto", "where the model runs")
    workers: int | None = about(None, "threads that read video; by default one a core", ge=0, le=256)
    threads: int | None = about(None, "threads of arithmetic; by default one a core", ge=1, le=1024)


class ProcessSettings(Group):
    """Processes"""

    devices: int = about(1, "processes to start on this machine, one a GPU", ge=1, le=64)
