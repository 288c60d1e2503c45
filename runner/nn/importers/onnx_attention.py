"""Attention and rotary embeddings, as ONNX defines them and as onnxruntime's transformer optimiser writes them."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from runner.nn import compounds, convolution
from runner.nn.builder import GraphBuilder
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.importers.onnx_operators import Context, operator
from runner.nn.indexing import compounds as indexing

_MASKED = -10_000.0  # What onnxruntime adds to the score of a key that a mask leaves out.


def _by_head(b: GraphBuilder, x: Tensor, heads: int) -> Tensor:
    """Returns [batch, length, heads x size] as [batch, heads, length, size]. A tensor of that form stays as it is."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ModelError(f"cannot split {list(x.shape)} into {heads} head(s)")
    return b.transpose(b.reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def _heads_joined(b: GraphBuilder, x: Tensor) -> Tensor:
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], -1))


def _product_by_head(b: GraphBuilder, left: Tensor, right: Tensor) -> Tensor:
    """Multiplies each head's matrices. Consecutive heads on the left may share one on the right."""
    if left.shape[1] % right.shape[1]:
        raise ModelError(f"cannot share {right.shape[1]} heads of keys among {left.shape[1]} heads of queries")
    grouped = b.reshape(left, (left.shape[0], right.shape[1], -1, left.shape[3]))
    return b.reshape(convolution.matmul(b, grouped, right), (*left.shape[:3], -1))


def _bias_of(b: GraphBuilder, is_attended: Tensor, masked: float = -math.inf) -> Tensor:
    return b.map("select", is_attended, 0, masked)


def _attend(
    b: GraphBuilder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    biases: Iterable[Tensor | None],
    scale: float | None,
    cap: float = 0,
) -> tuple[Tensor, list[Tensor]]:
    """Returns the attention of each head, and the scores: at first, once capped, with the biases, and after softmax.

    A query for which the biases leave out every key gives zeros.
    """
    scaled = b.map("mul", q, scale or 1 / math.sqrt(q.shape[3]))
    scores = _product_by_head(b, scaled, compounds.swap_last_axes(b, k, True))
    capped = b.map("mul", b.map("tanh", b.map("div", scores, cap)), cap) if cap > 0 else scores
    given = list(filter(None, biases))
    bias = functools.reduce(functools.partial(b.map, "add"), given) if given else None
    biased = b.map("add", capped, bias) if bias else capped
    weights = compounds.softmax(b, biased, [-1])
    if bias:
        is_all_masked = b.map("equal", compounds.reduce(b, "max", b.with_rank(bias, 4), [-1]), -math.inf)
        if is_all_masked.value is None or is_all_masked.value.any():
            weights = b.map("select", is_all_masked, 0, weights)
    return _product_by_head(b, weights, v), [scores, capped, biased, weights]


def _window_bias(b: GraphBuilder, q: Tensor, k: Tensor, offset: Tensor | int, left: int, right: int) -> Tensor | None:
    """Returns the bias with which query i sees the keys from `offset + i - left` to `offset + i + right`.

    A negative bound leaves that side open.
    """
    if left < 0 and right < 0:
        return None
    ahead = b.map("sub", Tensor.constant(np.arange(k.shape[2]) - np.arange(q.shape[2])[:, None]), offset)
    is_seen = b.map(
        "equal", ahead, compounds.clip(b, ahead, -left if left >= 0 else None, right if right >= 0 else None)
    )
    return _bias_of(b, is_seen)


def _after_past(b: GraphBuilder, past: Tensor | None, x: Tensor) -> Tensor:
    return b.concat([past, x], 2) if past else x


def _is_before(b: GraphBuilder, keys: int, ends: Tensor) -> Tensor:
    """Returns whether each key comes before its item's entry in `ends`, as [batch, 1, 1, keys]."""
    return b.map("less", Tensor.constant(np.arange(keys)), b.reshape(ends, (-1, 1, 1, 1)))


@operator("Attention")
def _attention(
    c: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 1,
) -> list[Tensor]:
    b, q = c.b, _by_head(c.b, query, q_num_heads)
    k, v = (_after_past(b, past, _by_head(b, x, kv_num_heads)) for past, x in ((past_key, key), (past_value, value)))
    if mask:
        mask = _bias_of(b, mask) if mask.dtype == "bool" else b.cast(mask, REAL)
        mask = compounds.pad(b, mask, {mask.rank - 1: (0, k.shape[2] - mask.shape[-1])}, "constant", -math.inf)
    biases, offset = [mask], Tensor.constant(past_key.shape[2] if past_key else 0)
    if key_counts:
        biases.append(_bias_of(b, _is_before(b, k.shape[2], key_counts)))
        offset = b.map("sub", b.reshape(key_counts, (-1, 1, 1, 1)), q.shape[2])
    biases.append(_window_bias(b, q, k, offset, left_window_size, 0 if is_causal else right_window_size))
    result, scores = _attend(b, q, k, v, biases, scale, softcap)
    return [result if query.rank == 4 else _heads_joined(b, result), k, v, scores[qk_matmul_output_mode]]


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    c: Context,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASKED,
    scale: float | None = None,
    unidirectional: int = 0,
) -> list[Tensor]:
    b, parts = c.b, []
    for x in filter(None, (query, key, value)):
        # Two or three of them may be packed as [batch, length, heads, 2 or 3, size].
        packed = [b.take(x, 3, np.array(at)) for at in range(x.shape[3])] if x.rank == 5 else []
        parts += [b.transpose(each, (0, 2, 1, 3)) for each in packed] or [_by_head(b, x, num_heads)]
    if len(parts) != 3:
        raise ModelError("needs a query, a key and a value")
    if bias:
        shifts = compounds.split(b, bias, 0, [num_heads * part.shape[3] for part in parts])
        # Keys and values that come already split into heads have had their bias added.
        for at in range(1 if key and key.rank == 4 else 3):
            parts[at] = b.map("add", parts[at], b.reshape(shifts[at], (num_heads, 1, -1)))
    q, k, v = parts[0], _after_past(b, past_key, parts[1]), _after_past(b, past_value, parts[2])
    biases = [
        score_bias,
        mask and _bias_of(b, _attended_keys(b, mask, q.shape[0], k.shape[2]), mask_filter_value),
        _window_bias(b, q, k, past_key.shape[2] if past_key else 0, -1, 0 if unidirectional else -1),
    ]
    return [_heads_joined(b, _attend(b, q, k, v, biases, scale)[0]), k, v]


def _attended_keys(b: GraphBuilder, mask: Tensor, batch: int, keys: int) -> Tensor:
    """Returns one of onnxruntime's masks as booleans that broadcast to [batch, heads, queries, keys]."""
    if mask.shape == (batch,):
        return _is_before(b, keys, mask)
    if mask.shape == (2 * batch,):
        before_end, before_start = (_is_before(b, keys, each) for each in compounds.split(b, mask, 0, [batch, batch]))
        return b.map("less", before_start, before_end)
    if mask.rank not in (2, 3):
        raise ModelError(f"has a mask of the shape {list(mask.shape)}, which is not supported")
    return b.map("less", 0, b.reshape(mask, (mask.shape[0], 1, -1, mask.shape[-1])))


@operator("com.microsoft.Attention")
def _projected_attention(
    c: Context,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> list[Tensor]:
    if do_rotary or past_present_share_buffer:
        raise ModelError("sets do_rotary or past_present_share_buffer, which are not supported")
    b, projected = c.b, convolution.matmul(c.b, x, weights)
    projected = b.map("add", projected, bias) if bias else projected
    query, key, value = compounds.split(b, projected, 2, qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    pasts = (past and b.take(past, 0, np.array(at)) for at in range(2))
    result, k, v = multi_head_attention(
        c,
        *(query, key, value, None, mask, score_bias, *pasts),
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [result, b.concat([b.with_rank(k, 5), b.with_rank(v, 5)], 0)] if k.shape == v.shape else [result]


@operator("RotaryEmbedding")
def _rotary_embedding(
    c: Context,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    b, heads = c.b, _by_head(c.b, x, num_heads)
    cos, sin = (
        compounds.unsqueeze(b, indexing.gather(b, each, positions, 0) if positions else each, [1])
        for each in (cosines, sines)
    )
    width = rotary_embedding_dim or heads.shape[3]
    spans = ((0, width, 2), (1, width, 2)) if interleaved else ((0, width // 2, 1), (width // 2, width, 1))
    real, imaginary = (compounds.slice_axis(b, heads, 3, *span) for span in spans)
    turned = [
        b.map("sub", b.map("mul", real, cos), b.map("mul", imaginary, sin)),
        b.map("add", b.map("mul", real, sin), b.map("mul", imaginary, cos)),
    ]
    if interleaved:
        turned = [
            b.reshape(b.concat([compounds.unsqueeze(b, each, [4]) for each in turned], 4), (*heads.shape[:3], -1))
        ]
    result = b.concat([*turned, compounds.slice_axis(b, heads, 3, width, None)], 3)
    return result if x.rank == 4 else _heads_joined(b, result)


@operator("com.microsoft.RotaryEmbedding")
def _rotary_embedding_of_onnxruntime(
    c: Context,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    if positions.rank < 2:  # It is then the position of the first token.
        positions = c.b.map("add", positions, Tensor.constant(np.arange(x.shape[-2])[None]))
    heads, width = num_heads or x.shape[-1] // (2 * cosines.shape[1]), rotary_embedding_dim
    return _rotary_embedding(
        c, x, cosines, sines, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=width
    )
