"""einsum. Any expression is run as steps on one array or two, each with a short rule."""

import math
import string
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.sums import accumulator
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import Stack, batches
from tinygrad_lc.ops.dtypes import as_array

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # NumPy's order for numbered labels
Shape = tuple[int, ...]


def _summed(terms: list[str], result: str, *arrays: Array) -> Array:
    """einsum by its own loops, which keep a running total."""
    subscripts, dtype = f"{','.join(terms)}->{result}", np.result_type(*arrays)
    sizes = dict(zip("".join(terms), [n for x in arrays for n in x.shape], strict=True))
    wide = accumulator(dtype, math.prod(n for label, n in sizes.items() if label not in result))
    if wide == dtype:
        return np.einsum(subscripts, *arrays)
    return np.einsum(subscripts, *arrays, dtype=wide).astype(dtype)


@op
def relabel(x: Array, *, labels: str, result: str) -> Array:
    """einsum of one array: it takes diagonals, sums over axes and reorders the rest."""
    return _summed([labels], result, x)


@relabel.backward("x")
def _(g: Array, out: Array, x: Array, *, labels: str, result: str) -> Array:
    g = g.transpose([result.index(label) for label in _unique(labels) if label in result])
    is_kept = [label in result and labels.index(label) == at for at, label in enumerate(labels)]
    g = g.reshape([size if kept else 1 for size, kept in zip(x.shape, is_kept, strict=True)])
    position = np.indices(x.shape, sparse=True)
    for axis, label in enumerate(labels):
        if labels.index(label) < axis:  # a repeated label read only the diagonal
            g = np.where(position[axis] == position[labels.index(label)], g, 0)
    return np.broadcast_to(g, x.shape)


@op
def contract(a: Array, b: Array, *, left: str, right: str, result: str) -> Array:
    """einsum of two arrays. Each label is in at least two of the three terms, and once in each."""
    if set(left) - set(right) and set(right) - set(left) and set(left) - set(result):
        return np.einsum(f"{left},{right}->{result}", a, b, optimize=True)  # a job for BLAS
    return _summed([left, right], result, a, b)


@contract.backward("a")
def _(g: Array, out: Array, a: Array, b: Array, *, left: str, right: str, result: str) -> Array:
    return contract(g, b, left=result, right=right, result=left)


@contract.backward("b")
def _(g: Array, out: Array, a: Array, b: Array, *, left: str, right: str, result: str) -> Array:
    return contract(a, g, left=left, right=result, result=right)


@implements("numpy.einsum")
def _einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Array:
    """`optimize` changes only the order of the steps. Without it, NumPy's greedy order is used."""
    subscripts, *given = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [as_array(array) for array in given]
    if dtype is None:
        dtype = np.result_type(*[array.dtype for array in arrays])
    elif not all(np.can_cast(array.dtype, dtype) for array in arrays):
        raise TypeError(f"einsum cannot safely cast its operands to {dtype}. Use .astype first.")
    arrays = [as_array(array, dtype) for array in arrays]
    labels, result, sizes = _parse(subscripts, tuple(array.shape for array in arrays))
    if len(arrays) == 1:
        return relabel(arrays[0], labels=labels[0], result=result)

    terms = [_without_broadcast_axes(*term, sizes) for term in zip(arrays, labels, strict=True)]
    for step in _order(terms, result, optimize):
        first, *others = [terms[index] for index in step]
        terms = [term for index, term in enumerate(terms) if index not in step]
        while others:
            second = others.pop()
            needed = result + "".join(labels for _, labels in terms + others)
            first = _contracted(first, second, needed)
        terms.append(first)
    ((array, final),) = terms
    return array if final == result else relabel(array, labels=final, result=result)


Term = tuple[Array, str]


def _unique(labels: str) -> str:
    return "".join(dict.fromkeys(labels))


def _contracted(first: Term, second: Term, needed: str) -> Term:
    """The product of two terms, summed over the labels that are not `needed` later."""
    a, left = _reduced(first, needed + second[1])
    b, right = _reduced(second, needed + left)
    result = "".join(label for label in _unique(needed) if label in left + right)
    return contract(a, b, left=left, right=right, result=result), result


def _reduced(term: Term, needed: str) -> Term:
    array, labels = term
    result = "".join(label for label in _unique(labels) if label in needed)
    return term if result == labels else (relabel(array, labels=labels, result=result), result)


def _without_broadcast_axes(array: Array, labels: str, sizes: dict[str, int]) -> Term:
    kept = "".join(
        label for label, size in zip(labels, array.shape, strict=True) if size == sizes[label]
    )
    return array if kept == labels else array.reshape([sizes[label] for label in kept]), kept


def _order(terms: list[Term], result: str, optimize: Any) -> list[tuple[int, ...]]:
    """Which terms to contract at each step, by their places among those that are left."""
    if len(terms) == 2:
        return [(0, 1)]
    subscripts = ",".join(labels for _, labels in terms) + "->" + result
    stand_ins = [np.broadcast_to(0.0, array.shape) for array, _ in terms]
    # Steps are in pairs whatever the path, so NumPy's cap on their size would only spoil it.
    search = optimize if optimize and optimize is not True else ("greedy", 2**62)
    return np.einsum_path(subscripts, *stand_ins, optimize=search)[0][1:]


def _from_sublists(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """`einsum(a, [0, 1], b, [1], [0])` as `einsum("AB,B->A", a, b)`."""

    def spelled(sublist: Any) -> str:
        if not all(label is ... or 0 <= label < len(LETTERS) for label in sublist):
            raise ValueError(f"einsum's labels must be from 0 to 51, but got {list(sublist)}.")
        return "".join("..." if label is ... else LETTERS[label] for label in sublist)

    inputs = ",".join(map(spelled, operands[1::2]))
    if len(operands) % 2:
        return f"{inputs}->{spelled(operands[-1])}", *operands[:-1:2]
    return inputs, *operands[::2]


@lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of each operand and of the result, with ellipses spelled out, and their sizes."""
    np.einsum(subscripts, *[np.zeros((1,) * len(shape)) for shape in shapes])  # checks the notation
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = [label for label, count in Counter(inputs).items() if count == 1]
        result = "..." + "".join(sorted(filter(str.isalpha, once)))

    spare = "".join(letter for letter in LETTERS if letter not in inputs)
    terms, batch = [], ""
    for term, shape in zip(inputs.split(","), shapes, strict=True):
        hidden = spare[: len(shape) - len(term.replace("...", ""))][::-1]  # aligned from the right
        terms.append(term.replace("...", hidden))
        batch = max(batch, hidden, key=len)

    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            known = sizes.setdefault(label, size)
            if size != shape[term.index(label)] or (size != known and 1 not in (size, known)):
                raise ValueError(
                    f"einsum({subscripts!r}) got shapes {', '.join(map(str, shapes))}, in which "
                    f"{'...' if label in spare else label!r} has two different sizes."
                )
            sizes[label] = size if known == 1 else known
    return terms, result.replace("...", batch), sizes


# ---- many samples at once: they are one more label


def _unused_label(*terms: str) -> str:
    return min(set(LETTERS).difference(*terms))


@batches(relabel)
def _(op: Any, x: Stack, *, labels: str, result: str) -> Array:
    new = _unused_label(labels)
    return relabel(x.data, labels=new + labels, result=new + result)


@batches(contract)
def _(op: Any, a: Any, b: Any, *, left: str, right: str, result: str) -> Array:
    new = _unused_label(left, right)
    if type(a) is Stack:
        a, left = a.data, new + left
    if type(b) is Stack:
        b, right = b.data, new + right
    return contract(a, b, left=left, right=right, result=new + result)
