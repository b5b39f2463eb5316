"""The rest of X-CLIP, with which it scores classes that are given as text.

A small transformer puts the frames in order, and a prompt generator adjusts each text's vector to the clip.
The text tower is run once, and is not kept.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.errors import KinemaError, first_line
from kinema.files import read_json
from kinema.models.base import FeatureHook, KeyMap, VideoModel, Weights
from kinema.models.downloads import read_published, transformers_weights
from kinema.models.encoders import from_transformers
from kinema.models.layers import Mlp, QuickGELU, SelfAttention, TransformerBlock, without_autocast
from kinema.models.weights import WithoutRandomStart
from kinema.models.xclip import BLOCK_KEYS, XClip, shape_of

Config = Mapping[str, Any]
_TEXTS_AT_ONCE = 64
_TEXT_KEYS = [
    *BLOCK_KEYS,
    (r"^blocks\.", "text_model.encoder.layers."),
    (r"^(?=\w+_embedding)", "text_model.embeddings."),
    (r"^norm\.", "text_model.final_layer_norm."),
]
_SCORER_KEYS = [
    (r"^prompts\.(\d+)\.(?=\w*proj)", r"prompts.\1.cross_attn."),
    (r"^(prompts\.\d+)\.mlp\.fc1", r"\1.mlp.0"),
    (r"^(prompts\.\d+)\.mlp\.fc2", r"\1.mlp.3"),
    *BLOCK_KEYS,
    (r"^(prompts\.\d+\.)layer_", r"\1"),
    (r"^prompts\.", "prompts_generator.decoder."),
    (r"^prompt_norm\.", "prompts_generator.layernorm."),
    (r"^prompt_alpha", "prompts_generator.alpha"),
    (r"^blocks\.", "mit.encoder.layers."),
    (r"^positions", "mit.position_embedding"),
]


class XClipWithText(VideoModel):
    """This is X-CLIP for fixed texts. Its logits depend on more than one vector, so they are its features."""

    head_name = None
    texts: Tensor

    def __init__(self, vision: XClip, scorer: nn.Module, texts: Tensor) -> None:
        super().__init__()
        self.vision, self.scorer = vision, scorer
        self.register_buffer("texts", texts)

    def forward_features(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        features = self.vision.run_stages(clips, hook)
        with without_autocast(clips):  # the logits are a hundred times a cosine
            return self.scorer(self.vision.pool(features), features.grid, self.texts)

    def forward_head(self, vectors: Tensor) -> Tensor:
        return vectors


def load_with_texts(source: str, texts: Sequence[str]) -> XClipWithText:
    """Returns the X-CLIP in a folder or at OWNER/NAME[@REVISION], with one class for each text."""
    config = read_published(source, "config.json", read_json)
    tokenizer, published = (
        read_published(source, "tokenizer.json", _read_tokenizer),
        transformers_weights(source),
    )
    with WithoutRandomStart():
        vision = XClip(1, shape_of(config.get("vision_config") or {}), reads_last_grid=True)
        tower, scorer = _TextTower(config), _Scorer(config)
    del vision.order, vision.head
    _fill(vision, vision.own_weights(published), source)
    parts: list[tuple[nn.Module, KeyMap]] = [(tower, _TEXT_KEYS), (scorer, _SCORER_KEYS)]
    for part, key_map in parts:
        _fill(part, from_transformers(part, published, key_map), source)

    tokenizer.enable_truncation(tower.position_embedding.num_embeddings)
    tokenizer.enable_padding()
    batches = (list(texts[first : first + _TEXTS_AT_ONCE]) for first in range(0, len(texts), _TEXTS_AT_ONCE))
    with torch.no_grad():
        vectors = [
            tower(torch.tensor([text.ids for text in tokenizer.encode_batch(batch)])) for batch in batches
        ]
    return XClipWithText(vision, scorer, torch.cat(vectors)).eval()


def _read_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing more particular
        raise KinemaError(f"{path}: not a tokenizer, or a damaged one ({first_line(error)})") from None


def _fill(module: nn.Module, weights: Weights, source: str) -> None:
    for key, tensor in module.state_dict().items():
        if key not in weights or weights[key].shape != tensor.shape:
            raise KinemaError(f"{source}: its weights do not fit its config.json at {key}")
    module.load_state_dict(weights)


class _CausalAttention(SelfAttention):
    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


class _TextTower(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        text = config.get("text_config") or {}
        width, heads = text.get("hidden_size", 512), text.get("num_attention_heads", 8)
        hidden, eps = text.get("intermediate_size", 2048), text.get("layer_norm_eps", 1e-5)
        self.token_embedding = nn.Embedding(text.get("vocab_size", 49408), width)
        self.position_embedding = nn.Embedding(text.get("max_position_embeddings", 77), width)
        self.blocks = nn.Sequential()
        for _ in range(text.get("num_hidden_layers", 12)):
            self.blocks.append(block := TransformerBlock(width, heads, hidden, eps, QuickGELU))
            block.attn = _CausalAttention(width, heads)
        self.norm = nn.LayerNorm(width, eps)
        self.text_projection = nn.Linear(width, config.get("projection_dim", 512), bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        """Reads each text at its closing token, which has the highest number and sees none of the padding."""
        tokens = self.blocks(self.token_embedding(ids) + self.position_embedding.weight[: ids.shape[1]])
        return self.text_projection(self.norm(tokens[torch.arange(len(ids)), ids.argmax(1)]))


class _Scorer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        vision, width = config.get("vision_config") or {}, config.get("projection_dim", 512)
        shape = shape_of(vision)
        heads, hidden = vision.get("mit_num_attention_heads", 8), vision.get("mit_intermediate_size", 2048)
        self.visual_projection = nn.Linear(shape.width, width, bias=False)
        self.positions = nn.Parameter(torch.zeros(1, vision.get("num_frames", 8), width))
        self.blocks = nn.Sequential(
            *(
                TransformerBlock(width, heads, hidden, shape.eps, QuickGELU)
                for _ in range(vision.get("mit_num_hidden_layers", 1))
            )
        )
        self.prompts_visual_layernorm = nn.LayerNorm(shape.width, shape.eps)
        self.prompts_visual_projection = nn.Parameter(torch.zeros(shape.width, width))
        self.prompt_norm, self.prompt_alpha = nn.LayerNorm(width, shape.eps), nn.Parameter(torch.zeros(width))
        self.prompts = nn.ModuleList(
            _PromptLayer(config, width) for _ in range(config.get("prompt_layers", 2))
        )
        self.logit_scale = nn.Parameter(torch.zeros(()))

    def forward(self, class_tokens: Tensor, grid: Tensor, texts: Tensor) -> Tensor:
        """Returns logits (B, frames, texts), whose mean over the frames is X-CLIP's."""
        frames = self.visual_projection(class_tokens)
        frames = frames + self.blocks(frames + self.positions)
        patches = self.prompts_visual_layernorm(grid).mean(1).flatten(1, 2)
        patches = self.prompt_norm(patches @ self.prompts_visual_projection)
        prompts = texts.expand(grid.shape[0], -1, -1)
        for layer in self.prompts:
            prompts = layer(prompts, patches)
        frames = frames / frames.mean(1, keepdim=True).norm(dim=-1, keepdim=True)
        return self.logit_scale.exp() * frames @ F.normalize(texts + self.prompt_alpha * prompts, dim=-1).mT


class _PromptLayer(nn.Module):
    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        self.heads = config.get("prompt_num_attention_heads", 8)
        eps = (config.get("text_config") or {}).get("layer_norm_eps", 1e-5)
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.norm1, self.proj = nn.LayerNorm(width, eps), nn.Linear(width, width)
        self.norm3, self.mlp = nn.LayerNorm(width, eps), Mlp(width, act=QuickGELU)

    def forward(self, texts: Tensor, patches: Tensor) -> Tensor:
        parts = self.q_proj(self.norm1(texts)), self.k_proj(patches), self.v_proj(patches)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        texts = texts + self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return texts + self.mlp(self.norm3(texts))
