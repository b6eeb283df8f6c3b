"""Parameters laid end to end, so that an update costs a few NumPy calls however many they are."""

from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc._checks import working_dtype
from tinygrad_lc.engine.tensor import Tensor, unwrap
from tinygrad_lc.nn.parameter import overwrite
from tinygrad_lc.transforms.vectors import joined, places

State = dict[str, Any]  # "step", and arrays shaped like the parameter
Moments = dict[str, np.ndarray]


class Outcome(NamedTuple):
    """Where a step leaves a bundle. The arrays are flat, and new."""

    weights: np.ndarray
    moments: Moments
    step: int


class Bundle:
    """Parameters of one group and one dtype, which have taken the same number of steps."""

    def __init__(self, group: dict[str, Any], parameters: list[Tensor], states: list[State]):
        self.group, self.parameters = group, parameters
        shapes = [parameter.shape for parameter in parameters]
        self._members = list(zip(parameters, states, places(parameters), shapes, strict=True))
        self.dtype = parameters[0].dtype
        self.grad = np.empty(sum(p.size for p in parameters), working_dtype(self.dtype))
        self.step: int = states[0].get("step", 0)
        self.moments = {
            name: joined([state[name] for state in states], self.grad.dtype)
            for name in states[0]
            if name != "step"
        }
        self._states_are_behind = False

    def collect_gradients(self) -> np.ndarray:
        return np.concatenate([p.grad for p in self.parameters], axis=None, out=self.grad)

    def copy_of_weights(self) -> np.ndarray:
        return joined([unwrap(p)[0] for p in self.parameters], self.grad.dtype)

    def commit(self, outcome: Outcome) -> None:
        """Give each parameter its part of the new weights."""
        weights, self.moments, self.step = outcome
        self._states_are_behind = True
        for parameter, _, part, shape in self._members:
            overwrite(parameter, weights[part].reshape(shape))

    def update_states(self) -> None:
        """Give each parameter's state its part of the moments. This waits until someone looks."""
        if self._states_are_behind:
            for _, state, part, shape in self._members:
                state["step"] = self.step
                for name, moment in self.moments.items():
                    state[name] = moment[part].reshape(shape)
            self._states_are_behind = False


def flush_tiny(moments: Moments) -> None:
    """A dead unit's moments decay into subnormal floats, which are very slow."""
    for moment in moments.values():
        moment *= np.abs(moment) >= np.finfo(working_dtype(moment.dtype)).tiny * 1e6
