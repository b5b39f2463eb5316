"""The models against the logits of their authors' own code."""

import json

import pytest
import torch

import kinema
from kinema.acceleration import optimize
from kinema.models import BUILT_IN
from support import published_weights, run, shared, synthetic

LAYOUTS = {
    name: name for name in ["tsn_r50", "tsm_r18", "tsm_r50", "tsm_r101", "tanet_r50", "tea_r50", "tdn_r50"]
} | {
    "slowonly_r50": "slowonly_r50",
    "uniformer_s": "uniformer_s",
    "mvitv2_s": "mvitv2_s",
    "mmaction2_tsn_r50": "tsn_r50",
    "mmaction2_tsm_r50": "tsm_r50",
    "pytorchvideo_slow_r50": "slowonly_r50",
    "torchvision_mvit_v2_s": "mvitv2_s",
}


@pytest.mark.parametrize(("layout", "name"), [*LAYOUTS.items(), ("torchvision_mvit_v2_s", "geodeformer_s")])
@pytest.mark.parametrize("fast", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_published_weights_give_the_authors_logits(layout, name, fast):
    expected = json.loads(shared(f"reference/logits/{layout}.json").read_text())
    model = kinema.create_model(name, num_classes=400).eval()
    kinema.load_weights(model, published_weights(layout))
    wanted = torch.tensor(expected["logits"])
    with torch.no_grad():
        logits = (optimize(model) if fast else model)(synthetic().clip(expected["frames"], 224, 0)[None])[0]
    assert (logits - wanted).abs().max() <= 1e-5 * wanted.abs().max()
    counted = sum(p.numel() for key, p in model.named_parameters() if not key.startswith("deformers."))
    assert counted == expected["parameters"] - (9472 if name == "tdn_r50" else 0)


def test_models_lists_the_published_costs():
    listed = {model["name"]: model for model in run("models", "--json").json}
    published = {"tsn_r50": 32.7, "tsm_r18": 14.5, "tsm_r50": 32.7, "tsm_r101": 62.4, "tanet_r50": 32.8}
    published |= {
        "tea_r50": 34.5,
        "tdn_r50": 35.6,
        "slowonly_r50": 41.7,
        "uniformer_s": 41.7,
        "mvitv2_s": 64.2,
    }
    assert {name: listed[name]["gmacs"] for name in published} == pytest.approx(published, abs=0.1)
    assert listed["geodeformer_s"]["gmacs"] - listed["mvitv2_s"]["gmacs"] == pytest.approx(2.9, abs=0.1)
    assert listed["mvitv2_s"]["parameters"] == 34_537_744
    assert (listed["xclip_b32"]["download_megabytes"], listed["vjepa2_l"]["licence"]) == (786, "MIT")
    assert listed.keys() == BUILT_IN.keys()
