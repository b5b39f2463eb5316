"""One measurement in a process of its own, so that its peak memory is its own. Prints one JSON object.

python benchmarks/probes.py NAME ARGUMENT...
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def seconds(work: Callable[[], object], calls: int) -> list[float]:
    times = []
    for _ in range(calls):
        started = time.perf_counter()
        work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return times


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """After one call to warm up."""
    return statistics.median(seconds(work, 1 + repeats)[1:])


def peak() -> dict[str, Any]:
    """GFLOP/s of the better of a matrix product and a convolution."""
    rates = {}
    for name, dtype in ("fp32", torch.float32), ("bf16", torch.bfloat16):
        side = 8192 if DEVICE == "cuda" else 2048
        matrix = torch.randn(side, side, device=DEVICE).to(dtype)
        image, kernel = matrix.view(1, -1, 1, side).permute(0, 3, 1, 2), matrix[:, :, None, None]
        ways = (lambda m=matrix: m @ m), (lambda i=image, k=kernel: torch.conv2d(i, k))
        rates[name] = 2 * side**3 / min(median_seconds(way, 5) for way in ways) / 1e9
    return rates


def step(name: str, batch: str, repeats: str, way: str) -> dict[str, Any]:
    """As the peer measures: forward and backward, then inference, on random clips of the published size.

    `way` is bf16 or fp32, compiled as in a long run; eager or compiled, in bf16; or a baseline.
    """
    import kinema
    from kinema import allocator
    from kinema.acceleration import optimize

    model = kinema.create_model(name).to(DEVICE)
    settings = model.settings
    clips = torch.randn(int(batch), settings.frames * settings.segment, 224, 224, 3, device=DEVICE).movedim(
        -1, 2
    )
    if way == "plain":
        from plain import plain_logits

        model, clips = model.to(memory_format=torch.contiguous_format), clips.contiguous()
        forward = lambda: plain_logits(model, clips)  # noqa: E731
    elif way == "torchvision":
        from torchvision.models.video import mvit_v2_s

        model, clips = mvit_v2_s().to(DEVICE), clips.transpose(1, 2).contiguous()
        forward = lambda: model(clips)  # noqa: E731
    else:
        allocator.keep_freed_memory()  # as the command does
        model = optimize(model)
        compiles = way == "compiled" or (DEVICE == "cuda" and way != "eager")
        learner = torch.compile(model) if compiles else model
        forward = lambda: (learner if model.training else model)(clips)  # noqa: E731
    mixed = way in ("bf16", "eager", "compiled") or (DEVICE == "cuda" and way != "fp32")

    def once() -> None:
        with torch.set_grad_enabled(model.training), torch.autocast(DEVICE, torch.bfloat16, enabled=mixed):
            logits = forward()
        if model.training:
            model.zero_grad()
            logits.float().square().mean().backward()

    first, *training = seconds(once, 1 + int(repeats))
    model.eval()
    return {
        "first_step_s": first,
        "train_s_per_clip": statistics.median(training) / int(batch),
        "infer_s_per_clip": median_seconds(once, int(repeats)) / int(batch),
    }


def ghost() -> dict[str, Any]:
    """Seconds a clip for one application, at the default recipe's size and at the published one."""
    import kinema

    found = {}
    for side in (112, 224):
        clips, lam = torch.randn(8, 8, side, side, 3, device=DEVICE).movedim(-1, 2), torch.rand(8)
        found[str(side)] = median_seconds(lambda c=clips, w=lam: kinema.ghost_motion(c, w), 9) / 8
    return found


def decode(reader: str, *paths: str) -> dict[str, Any]:
    """Opening a file and reading one random frame from each of 8 segments, at its own size, on one thread."""
    torch.set_num_threads(1)
    if reader == "decord":
        import decord

        open_, read = (
            (lambda p: decord.VideoReader(p, num_threads=1)),
            (lambda v, n: v.get_batch(n).asnumpy()),
        )
    elif reader == "torchcodec":
        from torchcodec.decoders import VideoDecoder

        open_, read = (lambda p: VideoDecoder(p, num_ffmpeg_threads=1)), (lambda v, n: v.get_frames_at(n))
    else:
        from kinema import Video

        open_, read = Video, (lambda v, n: v.frames(n))
    rng = np.random.default_rng(0)

    def once() -> None:
        for path in paths:
            video = open_(path)
            read(video, ((np.arange(8) + rng.random(8)) * len(video) / 8).astype(int).tolist())

    return {"seconds": median_seconds(once, 3) / len(paths)}


def peer_predict(peers: str, folder: str) -> dict[str, Any]:
    """MMAction2's TSM-R50 and its own validation pipeline, which reads with Decord, over a folder."""
    sys.path.insert(0, peers)
    import run_mmaction2 as peer
    from mmengine.dataset import Compose, pseudo_collate

    peer.register_all_modules()
    config = peer.Config.fromfile(peer.CONFIGS / peer.SHIPPED["tsm_r50"][0])
    config.model.backbone.pretrained = None
    model, pipeline = peer.MODELS.build(config.model).to(DEVICE).eval(), Compose(config.val_pipeline)
    videos = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    for path in videos:
        clip = pipeline({"filename": str(path), "label": -1, "start_index": 0, "modality": "RGB"})
        with torch.no_grad(), torch.autocast(DEVICE, enabled=DEVICE == "cuda"):
            model.test_step(pseudo_collate([clip]))
    return {"videos": len(videos)}


def api_predict(model: str, folder: str, precision: str) -> dict[str, Any]:
    import kinema

    videos = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {"videos": len(kinema.load(model, precision=precision).predict(videos))}


def gmacs() -> dict[str, Any]:
    from kinema.workflows.catalogue import list_models

    return {model["name"]: model["gmacs"] for model in list_models()}


def save_tsm(path: str) -> dict[str, Any]:
    import kinema

    torch.save(kinema.create_model("tsm_r50", pretrained=True).state_dict(), path)
    return {}


def engine(model: str) -> dict[str, Any]:
    """The model alone, on uint8 clips, two at a time."""
    import kinema
    from kinema.acceleration.export import random_clips

    recognizer = kinema.load(model)
    clips = random_clips(recognizer.metadata, 2)
    return {"infer_s_per_clip": median_seconds(lambda: recognizer.predictor.engine(clips), 7) / 2}


if __name__ == "__main__":
    probes = {
        probe.__name__: probe
        for probe in (peak, step, ghost, decode, peer_predict, api_predict, gmacs, save_tsm, engine)
    }
    result = probes[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result))
