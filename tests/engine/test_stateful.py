"""Random programs of arithmetic, views and assignments, played on tensors and on plain NumPy.

The NumPy side runs on complex numbers. Its inputs carry a tiny imaginary step, so each imaginary
part is an exact derivative along that step (the complex-step method), with no graph involved.
"""

import operator

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, rule
from numpy.testing import assert_allclose

import tinygrad_lc as tg

STEP = 1e-30
VIEWS_AND_COPIES = {
    "alias": lambda x: x,
    "transpose": lambda x: x.T,
    "flat": lambda x: x.reshape(-1),  # a view or a copy, as the layout allows
    "ravel": lambda x: x.ravel(),
    "flip": np.flip,
    "new axis": lambda x: x[..., None],
    "squeeze": np.squeeze,
    "copy": lambda x: x.copy(),
    "flatten": lambda x: x.flatten(),
    "zeros": np.zeros_like,
    "sin": np.sin,
}


def indices(shape):
    choices = [hnp.basic_indices(shape, allow_newaxis=False), hnp.arrays(bool, shape)]
    if shape and 0 not in shape:
        choices.append(hnp.integer_array_indices(shape, result_shape=st.just((3,))))
    return st.one_of(choices)


def bounded(source, shape):
    """A value of this shape that depends on the source, too gently to amplify rounding errors."""
    return np.cos(np.resize(source, shape) / 4 + np.sum(source) / 32)


class Programs(RuleBasedStateMachine):
    names = Bundle("names")

    @initialize(target=names, shape=st.sampled_from([(4,), (2, 3), (2, 2, 2)]))
    def start(self, shape):
        self.rng = np.random.default_rng(0)
        point, self.direction = self.rng.normal(size=(2, *shape))
        self.leaf = tg.tensor(point, requires_grad=True)
        self.ours, self.numpys = [self.leaf.copy()], [point + 1j * STEP * self.direction]
        return 0

    def play(self, statement, *names):
        """Run a statement on both sides, and give its result a name if it is an array."""
        sides = self.ours, self.numpys
        ours, numpys = (statement(*[side[name] for name in names]) for side in sides)
        if not isinstance(numpys, np.ndarray):
            return 0
        self.ours.append(ours)
        self.numpys.append(numpys)
        return len(self.ours) - 1

    def index_for(self, name, data):
        return data.draw(indices(self.numpys[name].shape))

    @rule(target=names, name=names, how=st.sampled_from(list(VIEWS_AND_COPIES)))
    def derive(self, name, how):
        return self.play(VIEWS_AND_COPIES[how], name)

    @rule(target=names, name=names, data=st.data())
    def read(self, name, data):
        index = self.index_for(name, data)
        return self.play(lambda x: x[index], name)

    @rule(target=names, name=names, other=names)
    def multiply(self, name, other):
        return self.play(lambda x, y: x * bounded(y, x.shape), name, other)

    @rule(name=names, other=names, data=st.data())
    def assign(self, name, other, data):
        index = self.index_for(name, data)
        self.play(lambda x, y: x.__setitem__(index, bounded(y, x[index].shape)), name, other)

    @rule(name=names, data=st.data(), number=st.integers(-1, 1))
    def assign_a_number(self, name, data, number):
        index = self.index_for(name, data)
        self.play(lambda x: x.__setitem__(index, number), name)

    @rule(name=names)
    def assign_an_overlapping_view(self, name):
        self.play(lambda x: x.__setitem__(..., np.flip(x)), name)

    @rule(name=names, other=names, update=st.sampled_from([operator.iadd, operator.imul]))
    def update_in_place(self, name, other, update):
        self.play(lambda x, y: update(x, bounded(y, x.shape)), name, other)

    @rule(name=names, other=names, data=st.data())
    def update_a_part(self, name, other, data):
        index = self.index_for(name, data)

        def statement(x, y):
            x[index] *= bounded(y, x[index].shape)

        self.play(statement, name, other)

    @invariant()
    def values_and_gradients_agree(self):
        total, slope = 0, 0
        for ours, numpys in zip(self.ours, self.numpys, strict=True):
            assert_allclose(ours.numpy(), numpys.real, atol=1e-10, strict=True)
            weights = self.rng.normal(size=numpys.shape)
            total += np.sum(weights * ours)
            slope += np.sum(weights * numpys.imag) / STEP
        self.leaf.grad = None
        total.backward(retain_graph=True)
        assert_allclose(np.sum(self.leaf.grad * self.direction), slope, atol=1e-9)


TestPrograms = Programs.TestCase
TestPrograms.settings = settings(max_examples=2 * settings().max_examples, stateful_step_count=20)
