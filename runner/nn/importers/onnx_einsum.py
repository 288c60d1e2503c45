"""ONNX's Einsum, as transpositions, sums and matrix products."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from runner.nn import compounds, convolution
from runner.nn.builder import GraphBuilder
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.importers.onnx_operators import Context, operator

_Label = str | int  # A letter, or one of the axes that "..." stands for, counted back from -1.


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Tensor
    labels: list[_Label]


@operator("Einsum")
def _einsum(c: Context, *inputs: Tensor, equation: str) -> Tensor:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != len(inputs) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in (*texts, wanted)):
        raise ModelError(f"has the equation '{equation}', which is not one for {len(inputs)} input(s)")
    terms = [
        _Term(x, _labels(text, x.rank - len(text.replace("...", "")))) for x, text in zip(inputs, texts, strict=True)
    ]
    lengths = _lengths(terms, equation)
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    output = _labels(wanted, sum(isinstance(label, int) for label in lengths))
    if len(set(output)) < len(output) or not set(output) <= set(lengths):
        raise ModelError(f"has the equation '{equation}', whose result repeats a label or has a new one")
    result, *rest = (_simplified(c.b, term, lengths) for term in terms)
    while rest:
        other = rest.pop(0)
        result = _contracted(c.b, result, other, {*output, *(label for term in rest for label in term.labels)})
    return _in_order(c.b, _summed(c.b, result, output), output)


def _labels(text: str, unnamed_axes: int) -> list[_Label]:
    before, dots, after = text.partition("...")
    return [*before, *range(-unnamed_axes if dots else 0, 0), *after]


def _lengths(terms: Sequence[_Term], equation: str) -> dict[_Label, int]:
    """Returns the length of each label's axes. An axis of length 1 broadcasts."""
    lengths = {label: n for x, labels in terms for label, n in zip(labels, x.shape, strict=False) if n != 1}
    for x, labels in terms:
        if len(labels) != x.rank or any(
            n not in (1, lengths.setdefault(label, 1)) for label, n in zip(labels, x.shape, strict=True)
        ):
            shapes = " and ".join(str(list(term.x.shape)) for term in terms)
            raise ModelError(f"cannot apply the equation '{equation}' to {shapes}")
    return lengths


def _simplified(b: GraphBuilder, term: _Term, lengths: dict[_Label, int]) -> _Term:
    """Returns the term without its broadcast axes, and with the diagonal in place of axes that share a label."""
    broadcast = [at for at, label in enumerate(term.labels) if term.x.shape[at] != lengths[label]]
    x = compounds.squeeze(b, term.x, broadcast)
    labels = [each for at, each in enumerate(term.labels) if at not in broadcast]
    while repeated := [label for label in labels if labels.count(label) > 1]:
        label, length = repeated[0], lengths[repeated[0]]
        pair = [at for at, each in enumerate(labels) if each == label][:2]
        others = [at for at in range(x.rank) if at not in pair]
        squares = b.reshape(b.transpose(x, others + pair), (*(x.shape[at] for at in others), length * length))
        x = b.take(squares, len(others), np.arange(length) * (length + 1))
        labels = [*(labels[at] for at in others), label]
    return _Term(x, labels)


def _summed(b: GraphBuilder, term: _Term, kept: Collection[_Label]) -> _Term:
    """Returns the sum over the axes whose labels are not in `kept`."""
    axes = [at for at, label in enumerate(term.labels) if label not in kept]
    total = compounds.squeeze(b, compounds.reduce(b, "sum", term.x, axes), axes)
    return _Term(total, [label for label in term.labels if label in kept])


def _in_order(b: GraphBuilder, term: _Term, labels: Sequence[_Label]) -> Tensor:
    return b.transpose(term.x, map(term.labels.index, labels))


def _contracted(b: GraphBuilder, left: _Term, right: _Term, kept: set[_Label]) -> _Term:
    """Returns the product of two terms, summed over the labels that are not in `kept`."""
    if left.x.value is not None:  # A constant on the right gets the convolution kernels.
        left, right = right, left
    left, right = _summed(b, left, kept | {*right.labels}), _summed(b, right, kept | {*left.labels})
    stacked, inner = (
        [each for each in left.labels if each in right.labels and (each in kept) == is_kept]
        for is_kept in (True, False)
    )
    rows, columns = ([each for each in term.labels if each not in stacked + inner] for term in (left, right))
    if stacked and left.labels[0] in rows:  # A batch axis has to stay first, so the right side is broadcast along it.
        stacked.insert(0, rows.pop(0))
        right = _Term(b.with_rank(right.x, right.x.rank + 1), [stacked[0], *right.labels])
    lengths = {label: n for term in (right, left) for label, n in zip(term.labels, term.x.shape, strict=True)}

    def matrices(term: _Term, down: list[_Label], across: list[_Label]) -> Tensor:
        x = _in_order(b, term, stacked + down + across)
        return b.reshape(
            x, (*x.shape[: len(stacked)], *(math.prod(lengths[each] for each in side) for side in (down, across)))
        )

    first, second = matrices(left, rows, inner), matrices(right, inner, columns)
    if first.dtype == REAL:
        product = convolution.matmul(b, first, second)
    else:
        pairs = b.map("mul", compounds.unsqueeze(b, first, [-1]), compounds.unsqueeze(b, second, [-3]))
        product = compounds.reduce(b, "sum", pairs, [-2])
    labels = stacked + rows + columns
    return _Term(b.reshape(product, map(lengths.__getitem__, labels)), labels)
