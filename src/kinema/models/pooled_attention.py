"""MViTv2's attention: pooled queries, keys and values, with relative positions inside the one product."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.deformer import Grid
from kinema.models.grids import on_volume
from kinema.models.layers import DepthwiseConv3d


def resized_table(table: Tensor, rows: int) -> Tensor:
    return table if len(table) == rows else F.interpolate(table.T[None], rows, mode="linear")[0].T


def _strided(grid: Grid, stride: int) -> Grid:
    return grid[0], -(-grid[1] // stride), -(-grid[2] // stride)


def _relative(table: Tensor, queries: int, keys: int) -> Tensor:
    """Returns the table's row for each pair of positions along one axis, as (queries, keys, width)."""
    i, j = torch.arange(queries, device=table.device)[:, None], torch.arange(keys, device=table.device)
    rows = i * max(keys / queries, 1.0) + (keys - 1 - j) * max(queries / keys, 1.0)
    return F.embedding(rows.long(), resized_table(table, 2 * max(queries, keys) - 1))


class PooledAttention(nn.Module):
    def __init__(self, inputs: int, width: int, heads: int, grid: Grid, stride: int, key_stride: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.queries, self.keys = _strided(grid, stride), _strided(grid, key_stride)
        self.returns_probabilities = False
        self.qkv, self.proj = nn.Linear(inputs, 3 * width), nn.Linear(width, width)
        self.pool_q, self.pool_k, self.pool_v = (
            DepthwiseConv3d(self.head_width, 3, step, bias=False) for step in (stride, key_stride, key_stride)
        )
        self.norm_q, self.norm_k, self.norm_v = (nn.LayerNorm(self.head_width, 1e-6) for _ in range(3))
        self.rel_pos_t, self.rel_pos_h, self.rel_pos_w = (
            nn.Parameter(torch.zeros(2 * max(pair) - 1, self.head_width))
            for pair in zip(self.queries, self.keys, strict=True)
        )

    def forward(self, grid: Tensor, token: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns the new grid and class token and, if it is wanted, the grid's attention over the keys."""
        norms = self.norm_q, self.norm_k, self.norm_v
        (q, token_q), (k, token_k), (v, token_v) = (
            (norm(pooled).to(single.dtype), norm(single).to(single.dtype))
            for norm, (pooled, single) in zip(norms, self.project_and_pool(grid, token), strict=True)
        )
        key_grid, scale = k.shape[1:4], self.head_width**-0.5
        keys, values = (
            torch.cat([first, rest.flatten(1, 3)], 1) for first, rest in [(token_k, k), (token_v, v)]
        )
        keys = keys * scale
        token = F.scaled_dot_product_attention(
            token_q.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2), scale=1.0
        )

        # The position term is a product too: of q·R, for each position of a key along each axis, with the
        # key's one-hot positions. So it rides in extra channels and the fused kernel needs no bias matrix.
        padding = -(self.head_width + sum(key_grid)) % 8
        zeros = q.new_zeros(()).expand(*q.shape[:-1], padding)
        queries = torch.cat([q, *self._position_scores(q, key_grid), zeros], -1).flatten(1, 3)
        positions = F.pad(_one_hot_positions(key_grid, q), (0, padding, 1, 0))
        keys = torch.cat([keys, positions[None, :, None].expand(*keys.shape[:-1], -1)], -1)
        queries, keys, values = (x.transpose(1, 2) for x in (queries, keys, values))

        over_grid = None
        if self.computes_probabilities(queries):
            probabilities = torch.softmax(queries @ keys.transpose(2, 3), -1)
            mixed = probabilities @ values
            if self.returns_probabilities:
                over_heads = probabilities.squeeze(1) if self.heads == 1 else probabilities.mean(1)
                over_grid = over_heads[..., 1:].unflatten(2, key_grid).unflatten(1, q.shape[1:4])
        else:
            values = F.pad(values, (0, queries.shape[-1] - self.head_width))
            mixed = F.scaled_dot_product_attention(queries, keys, values, scale=1.0)[..., : self.head_width]
        grid = q + mixed.transpose(1, 2).unflatten(1, q.shape[1:4])
        return self.proj(grid.flatten(4)), self.proj(token.transpose(1, 2).flatten(2)), over_grid

    def project_and_pool(self, grid: Tensor, token: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Returns q, k and v, of the grid (B, T, H, W, heads, width) and the token (B, 1, heads, width)."""
        grids, tokens = (
            self.qkv(part).unflatten(-1, (3, self.heads, self.head_width)).unbind(-3)
            for part in (grid, token)
        )
        results = []
        for pool, part, single in zip((self.pool_q, self.pool_k, self.pool_v), grids, tokens, strict=True):
            pooled = on_volume(pool, part.movedim(-2, 1).flatten(0, 1))  # the heads share the kernel
            results.append((pooled.unflatten(0, (-1, self.heads)).movedim(1, -2), single))
        return results

    def computes_probabilities(self, queries: Tensor) -> bool:
        """Says whether the attention matrix is written out, which the fused kernel avoids."""
        return self.returns_probabilities

    def _position_scores(self, q: Tensor, key_grid: torch.Size) -> list[Tensor]:
        tables = self.rel_pos_t, self.rel_pos_h, self.rel_pos_w
        return [
            torch.einsum(f"bthwnc,{axis}kc->bthwnk", q, _relative(table, queries, keys))
            for axis, table, queries, keys in zip("thw", tables, q.shape[1:4], key_grid, strict=True)
        ]


def _one_hot_positions(key_grid: torch.Size, like: Tensor) -> Tensor:
    """Returns where each key lies along each axis, as (keys, T + H + W)."""
    positions = torch.meshgrid(*(torch.arange(size, device=like.device) for size in key_grid), indexing="ij")
    eyes = (torch.eye(size, dtype=like.dtype, device=like.device) for size in key_grid)
    return torch.cat([eye[index.flatten()] for eye, index in zip(eyes, positions, strict=True)], 1)
