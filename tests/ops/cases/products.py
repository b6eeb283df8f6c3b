"""Products, einsum, convolution, interpolation and polynomials."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.ops.harness import Case
from tests.ops.strategies import scattered, seeds
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, matmul_pairs, shapes

small = arrays(shapes(max_side=3))
vectors = arrays(shapes(min_dims=1, max_dims=1, max_side=6))
modes = st.sampled_from(["full", "same", "valid"])


def shaped(*choices):
    """Tuples of arrays, with one of these tuples of shapes."""
    return st.sampled_from(choices).flatmap(lambda sides: st.tuples(*map(arrays, sides)))


def fitting(signature):
    found = hnp.mutually_broadcastable_shapes(signature=signature, max_dims=2, max_side=3)
    return found.flatmap(lambda sides: st.tuples(*map(arrays, sides.input_shapes)))


@st.composite
def einsum_calls(draw):
    """Repeated labels, ellipses, axes of size 1 and implicit results, in either notation."""
    rng = np.random.default_rng(draw(seeds))
    sizes, batch = {"b": 2, "a": 3, "Z": 2, "c": 1}, (2, 3)[rng.integers(3) :]
    terms, operands = [], []
    for _ in range(rng.integers(1, 5)):
        term = rng.choice(list(sizes), rng.integers(4)).tolist()
        own = {label: size if rng.random() < 0.8 else 1 for label, size in sizes.items()}
        shape = [own[label] for label in term]
        if batch and rng.random() < 0.6:
            at = rng.integers(len(term) + 1)
            term.insert(at, "...")
            shape[at:at] = [n if rng.random() < 0.7 else 1 for n in batch[rng.integers(3) :]]
        terms.append(term)
        operands.append(rng.uniform(-1, 1, shape))
    used = sorted({label for term in terms for label in term})
    result = rng.permutation([x for x in used if x == "..." or rng.random() < 0.5]).tolist()
    is_explicit = draw(st.booleans())
    if draw(st.booleans()):
        subscripts = ", ".join(map("".join, terms)) + is_explicit * f" -> {''.join(result)}"
        return subscripts, *operands
    numbers = {"b": 30, "a": 27, "Z": 3, "c": 0, "...": ...}
    *sublists, last = [[numbers[label] for label in term] for term in [*terms, result]]
    pairs = [item for pair in zip(operands, sublists, strict=True) for item in pair]
    return *pairs, *[last] * is_explicit


@st.composite
def curves(draw):
    """Places to sample, also beyond both ends, and the knots and heights of a curve."""
    knots = draw(st.integers(1, 4))
    places = draw(scattered(knots + 6))
    x = draw(st.sampled_from([places[:6], places[:6].reshape(2, 3), places[0, ...]]))
    return x, np.sort(places[6:]), draw(arrays(knots))


CASES = [
    Case(np.matmul, matmul_pairs(), covers=[ops.matmul]),
    Case(np.linalg.matmul, shaped([(2, 2, 9), (9, 1)], [(3, 4), (2, 2, 4, 2)], [(2, 9), (9, 1)])),
    Case(np.dot, matmul_pairs()),
    Case(np.dot, shaped([(), (2, 3)], [(3,), ()], [(2, 3), (2, 3, 2)], [(2, 0), (0, 3)])),
    Case(np.dot, small, 2.5),
    Case(np.vdot, shaped([(6,), (2, 3)], [(2, 3), (3, 2)], [(), ()])),
    Case(np.inner, shaped([(3,), (3,)], [(2, 3), (2, 2, 3)], [(), (2,)], [(2, 3), (3,)])),
    Case(np.outer, small, small),
    Case(np.linalg.outer, vectors, vectors),
    Case(np.tensordot, shaped([(3, 2, 2), (2, 2, 3)], [(2, 2), (2, 2)]), st.integers(0, 2)),
    Case(
        np.linalg.tensordot,
        shaped([(2, 3, 4), (4, 2)]),
        axes=st.sampled_from([(0, 1), (-1, 0), ([2, 0], [0, -1]), 1]),
    ),
    Case(np.vecdot, fitting("(n),(n)->()"), keepdims=st.booleans()),
    Case(np.linalg.vecdot, shaped([(3, 2), (3,)], [(3, 2), (3, 1)]), axis=0),
    Case(np.linalg.multi_dot, shaped([(2, 3), (3, 4), (4, 1), (1, 2)], [(2,), (2,)]).map(list)),
    Case(np.linalg.multi_dot, shaped([(3,), (3, 2), (2,)], [(2, 3), (3, 4), (4,)]).map(list)),
    Case(np.trace, arrays(shapes(min_dims=2)), st.integers(-2, 2), axis1=-1, axis2=0),
    Case(np.linalg.trace, arrays(shapes(min_dims=2)), offset=st.integers(-1, 1)),
    Case(np.kron, small, small),
    Case(np.cross, fitting("(3),(3)->(3)")),
    Case(np.cross, shaped([(3, 2), (2, 3)]), axisa=0, axisc=st.integers(-1, 0)),
    Case(np.linalg.cross, shaped([(3, 2), (3, 1)]), axis=0),
    Case(np.einsum, einsum_calls(), covers=[ops.relabel, ops.contract]),
    Case(np.einsum, "ij,jk,kl->li", shaped([(2, 3), (3, 4), (4, 2)]), optimize="optimal"),
    Case(np.einsum, "i,i,i", shaped([(2,)] * 3), optimize=["einsum_path", (0, 1, 2)]),
    Case(np.einsum, "ii->i", arrays((3, 3))),
    Case(np.einsum, "ij,j", shaped([(2, 3), (3,)]), dtype=np.float64),
    Case(np.convolve, vectors, vectors, modes, covers=[ops.convolve]),
    Case(np.correlate, vectors, vectors, modes),
    Case(np.interp, curves(), covers=[ops.interp]),
    Case(np.interp, curves(), arrays(()), arrays(())),
    Case(np.interp, curves(), period=st.sampled_from([np.e, -np.pi, 11.0])),
    Case(np.polyval, vectors, small),
    Case(np.vander, vectors, st.none() | st.integers(0, 4), st.booleans()),
    Case(np.polyfit, scattered(7), shaped([(7,)], [(7, 2)]), st.integers(0, 2)),
    Case(np.polyfit, scattered(7), arrays(7), 1, w=np.arange(1, 8)),
    Case(np.polyder, vectors, st.integers(0, 2)),
    Case(np.polyint, vectors, st.integers(0, 2)),
    Case(np.polyadd, vectors, vectors),
    Case(np.polysub, vectors, vectors),
]
if hasattr(np, "matvec"):
    CASES += [
        Case(np.matvec, fitting("(m,n),(n)->(m)")),
        Case(np.vecmat, fitting("(n),(n,m)->(m)")),
    ]
