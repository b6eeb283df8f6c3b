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

    grad: np.ndarray  # once collected

    def __init__(self, group: dict[str, Any], parameters: list[Tensor], states: list[State]):
        self.group, self.parameters = group, parameters
        shapes = [parameter.shape for parameter in parameters]
        self._members = list(zip(parameters, states, self._places(), shapes, strict=True))
        self.dtype = parameters[0].dtype
        self._working_dtype = working_dtype(self.dtype)
        self.step: int = states[0].get("step", 0)
        self.moments = {
            name: self._laid_out([state[name] for state in states])
            for name in states[0]
            if name != "step"
        }
        self._states_are_behind = False

    def _places(self) -> list[Any]:
        return places(self.parameters)

    def _laid_out(self, arrays: list[np.ndarray]) -> np.ndarray:
        return joined(arrays, self._working_dtype)

    def collect_gradients(self) -> np.ndarray:
        self.grad = self._laid_out([p.grad for p in self.parameters])
        return self.grad

    def copy_of_weights(self) -> np.ndarray:
        return self._laid_out([unwrap(p)[0] for p in self.parameters])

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


class Single(Bundle):
    """One parameter, in its own shape."""

    def __init__(self, group: dict[str, Any], parameter: Tensor, state: State) -> None:
        super().__init__(group, [parameter], [state])

    def _places(self) -> list[Any]:
        return [...]

    def _laid_out(self, arrays: list[np.ndarray]) -> np.ndarray:
        (array,) = arrays  # as a vector if it has no axes, or NumPy would give scalars
        return (array if array.ndim else array.reshape(1)).astype(self._working_dtype, order="C")


def flush_tiny(moments: Moments, is_due: bool) -> None:
    """A dead unit's moments decay into subnormal floats, which are very slow."""
    for moment in moments.values():
        tiny = float(np.finfo(working_dtype(moment.dtype)).tiny * 1e6)
        moment *= np.abs(moment) >= tiny * is_due
