"""Which device is chosen, on mocks of the GPUs that torch could find."""

import signal

import pytest
import torch
from torch import nn

from kinema.config.machine import MachineSettings
from kinema.errors import KinemaError, UsageError
from kinema.runtime import Runtime, self_test
from support import refused, run

WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "compute_120"]


def chosen(**settings):
    return Runtime.choose(MachineSettings(precision="fp32", **settings)).device


@pytest.fixture
def gpus(monkeypatch):
    def install(*capabilities, built=WHEEL):
        answers = {
            "is_available": lambda: True,
            "device_count": lambda: len(capabilities),
            "current_device": lambda: 0,
            "get_device_capability": lambda index: capabilities[index],
            "get_device_name": lambda index: "Some GPU",
            "get_arch_list": lambda: built,
            "set_device": lambda device: pytest.fail("the caller's current device was changed"),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return install


@pytest.mark.parametrize(
    ("capability", "device"),
    [((6, 1), "cpu"), ((7, 0), "cpu"), ((11, 0), "cpu")]
    + [(capability, "cuda:0") for capability in [(7, 5), (8, 9), (9, 0), (10, 3), (13, 0)]],
)
def test_a_gpu_is_chosen_only_if_the_wheel_has_kernels_for_it(capability, device, gpus):
    gpus(capability)
    assert str(chosen()) == device


def test_an_amd_gpu_is_not_judged_by_nvidias_numbers(gpus):
    gpus((9, 0), built=["gfx90a", "gfx942"])
    assert str(chosen()) == "cuda:0"


def test_an_old_gpu_beside_newer_ones_is_passed_over(gpus, monkeypatch):
    gpus((6, 1), (8, 6), (8, 6))
    assert str(chosen()) == "cuda:1"
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert str(chosen()) == "cuda:2"
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(UsageError, match="2 usable GPUs"):
        chosen()


def test_the_command_says_why_it_leaves_an_old_gpu_and_refuses_it_by_name(trained, clips, gpus):
    gpus((6, 1))
    predict = "predict", trained, clips / "val/left/left-00.mp4"
    assert "warning: using the CPU and not cuda: Some GPU is sm_61" in run(*predict).err
    assert "sm_61" in refused(*predict, "--device", "cuda", code=2)


@pytest.fixture
def mps(monkeypatch, tmp_path):
    """A Mac on which the trial step's process runs the given program."""

    def install(program):
        monkeypatch.setattr(self_test, "_PROGRAM", program)
        self_test.failure.cache_clear()

    monkeypatch.setenv("KINEMA_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    yield install
    self_test.failure.cache_clear()


ABORT = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"


@pytest.mark.parametrize(
    ("program", "said"), [("print('gives rubbish')", "gives rubbish"), (ABORT, "crashes")]
)
def test_mps_that_fails_the_trial_step_is_left_or_refused(program, said, trained, clips, mps):
    mps(program)
    predict = "predict", trained, clips / "val/left/left-00.mp4"
    warning = run(*predict).err
    assert "using the CPU and not mps" in warning
    assert said in warning
    mps("print()")  # the outcome is remembered
    assert said in refused(*predict, "--device", "mps", code=2)


def test_a_passed_trial_is_remembered_for_that_torch_and_a_killed_one_is_not(mps, monkeypatch):
    mps(f"import os; os.kill(os.getpid(), {signal.SIGTERM:d})")
    assert chosen().type == "cpu"
    mps("print()")
    assert chosen().type == "mps"
    mps("print('gives rubbish')")
    assert chosen().type == "mps"
    monkeypatch.setattr(torch, "__version__", "2.99")
    self_test.failure.cache_clear()
    assert chosen().type == "cpu"


def test_a_sound_device_passes_the_trial():
    assert self_test.compare("cpu") == ""


@pytest.mark.sweep
def test_the_trial_runs_in_a_process_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setenv("KINEMA_CACHE", str(tmp_path))
    assert self_test.failure.__wrapped__("cpu") == ""


@pytest.mark.parametrize("layer", [nn.BatchNorm2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Conv3d])
@pytest.mark.parametrize("fault", ["layout", "nan"])
def test_the_trial_finds_a_wrong_gradient_behind_a_right_output(layer, fault, monkeypatch):
    def spoil(gradient):
        return gradient.movedim(1, -1).reshape(gradient.shape) if fault == "layout" else gradient * torch.nan

    def faulty(module, inputs):
        if not inputs[0].is_contiguous():
            inputs[0].register_hook(spoil)

    step, calls = self_test._step, []

    def step_on_faulty_device(network, clips):
        calls.append(network)
        for module in network.modules():
            if len(calls) % 2 == 0 and isinstance(module, layer):  # the CPU's step comes first
                module.register_forward_pre_hook(faulty)
        return step(network, clips)

    monkeypatch.setattr(self_test, "_step", step_on_faulty_device)
    assert self_test.compare("cpu") == "gives other results than on the CPU"


@pytest.mark.parametrize("has_nccl", [True, False])
def test_gpus_work_together_over_gloo_where_there_is_no_nccl(has_nccl, gpus, monkeypatch):
    gpus((8, 6), (8, 6))
    backends, devices = [], []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "set_device", devices.append)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(torch.distributed, "init_process_group", backends.append)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    Runtime.choose(MachineSettings(precision="fp32"), shared=True)
    assert backends == ["cpu:gloo,cuda:nccl" if has_nccl else "gloo"]
    assert devices == [torch.device("cuda:1")]


@pytest.mark.parametrize(
    "message",
    [
        "DefaultCPUAllocator: not enough memory: you tried to allocate 2147483648 bytes.",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 2147483648 bytes.",
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "bad allocation",
    ],
)
def test_each_systems_lack_of_memory_becomes_advice(message):
    runtime = Runtime.choose(MachineSettings(device="cpu"))
    with pytest.raises(KinemaError, match="out of memory on cpu: use less"), runtime.active("use less"):
        raise RuntimeError(message)
