"""Tiny transformers video models with random weights, and Kinema's pretrained encoders at their size."""

import json

import torch

from kinema.config import recipes
from kinema.models import vjepa, xclip

XCLIP = xclip.Shape(width=24, depth=3, heads=2, hidden=40, patch=8, size=32)
VJEPA = vjepa.Shape(width=32, depth=3, heads=2, hidden=64, patch=8, pooler_depth=1)
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
_BLOCKS = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 40}
_VIT = _BLOCKS | {"image_size": 32, "num_frames": 4}


def shrink(monkeypatch):
    """Makes `xclip_b32` and `vjepa2_l` tiny."""
    monkeypatch.setattr(xclip, "B32", XCLIP)
    monkeypatch.setattr(vjepa, "LARGE", VJEPA)


def use_in_probes(folder, monkeypatch):
    changed = {
        name: {"extractors": [one and one | {"model": str(folder)} for one in recipe["extractors"]]}
        for name, recipe in recipes.probe_recipes().items()
    }
    monkeypatch.setattr(recipes, "probe_recipes", lambda: changed)


def reference(kind, **changes):
    """One of transformers' models, in which no bias is zero and no norm is the identity."""
    import transformers as t

    mit = {"mit_hidden_size": 16, "mit_intermediate_size": 20, "mit_num_attention_heads": 2}
    jepa = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "mlp_ratio": 2}
    jepa |= {"patch_size": 8, "crop_size": 32, "frames_per_clip": 4, "num_pooler_layers": 1}
    jepa |= {"pred_hidden_size": 12, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 1}
    clip = {"text_config": _BLOCKS | {"vocab_size": 64, "bos_token_id": 62, "eos_token_id": 63}}
    clip |= {"vision_config": _VIT | mit | {"patch_size": 8}, "projection_dim": 16}
    name, options = {
        "xclip": ("XCLIPModel", clip),
        "vjepa2": ("VJEPA2ForVideoClassification", jepa),
        "vjepa2-encoder": ("VJEPA2Model", jepa),
        "videomae": ("VideoMAEForVideoClassification", _VIT | {"patch_size": 8}),
        "videomae-encoder": ("VideoMAEModel", _VIT | {"patch_size": 8, "use_mean_pooling": False}),
        "timesformer": ("TimesformerForVideoClassification", _VIT | {"patch_size": 8}),
        "vivit": ("VivitForVideoClassification", _VIT | {"tubelet_size": [2, 8, 8]}),
    }[kind]
    torch.manual_seed(0)
    model = getattr(t, name)(getattr(t, name).config_class(**options | changes)).eval()
    for key, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and key.endswith("weight")
        torch.nn.init.normal_(parameter, float(is_gain), 0.15)
    return model


def save(model, folder, **preprocessing):
    model.save_pretrained(folder)
    preprocessing = {"image_mean": MEAN, "image_std": STD, "size": {"shortest_edge": 40}} | preprocessing
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"do_center_crop": True, "crop_size": {"height": 32, "width": 32}} | preprocessing)
    )
    return folder
