"""What all optimisers share: parameter groups, the guarded step, and saving."""

import copy
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc._checks import check_keys, saved_array, whole, working_dtype
from tinygrad_lc.arrays.standins import StandIn, holds, may_hold
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.modes import check_not_a_worker
from tinygrad_lc.nn.module import Module, clear_gradient
from tinygrad_lc.nn.parameter import carry_out
from tinygrad_lc.nn.rosters import successors
from tinygrad_lc.optim.bundle import Bundle, Moments, Outcome, Single, State, flush_tiny
from tinygrad_lc.places import is_ours
from tinygrad_lc.scopes import recording

Group = dict[str, Any]

NOT_SETTINGS = ("params", "name", "initial_lr")  # a group may hold these too
FLUSH_EVERY = 32

_living: weakref.WeakValueDictionary[int, "Optimizer"] = weakref.WeakValueDictionary()


class Optimizer:
    """Subclass it, pass the default settings to `__init__`, and write `update`."""

    moment_names: tuple[str, ...] | None = None  # what `update` may keep, if known
    required_moments: tuple[str, ...] = ()  # what it always keeps, so that a saved state must too
    _warming_up = False  # a schedule has started at a rate of 0, and has yet to leave it

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self._state: defaultdict[Tensor, State] = defaultdict(dict)
        self._bundles: list[Bundle] = []
        self._bundled: Any = None  # what the bundles were made for
        self._lent: list[Any] | None = None  # the state as we left it, once a caller can edit it
        _living[id(self)] = self
        groups = _listed(params)
        if not groups:
            raise ValueError(
                f"{type(self).__name__} got no parameters. The result of model.parameters() can "
                "be gone through only once, and holds only tensors that require a gradient."
            )
        for group in groups if isinstance(groups[0], Mapping) else [{"params": groups}]:
            self.add_param_group(group)

    def update(
        self, weights: np.ndarray, grad: np.ndarray, moments: Moments, step: int, group: Group
    ) -> None:
        """Change `weights` in place, entry by entry. All the arrays are flat.

        `grad` is a copy, free to be used as scratch space. `moments` starts empty and is kept from
        step to step; change its arrays in place too. `step` counts from 1.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method update().")

    def check_settings(self, group: Group) -> None:
        """Raise if a group's settings make no sense."""

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters: `{"params": ..., "lr": ...}`, with defaults for the rest."""
        name = type(self).__name__
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('A parameter group is a dict, such as {"params": [...], "lr": 0.1}.')
        for key in param_group:
            if key not in self.defaults and key not in NOT_SETTINGS:
                raise TypeError(f"{name} has no setting {key!r}. It has {list(self.defaults)}.")
        given = param_group["params"]
        parameters = [given] if isinstance(given, Tensor) else _listed(given)
        for parameter in parameters:
            if not isinstance(parameter, Tensor) or parameter.dtype.kind != "f":
                raise TypeError(
                    f"{name} trains tensors of floats, not {type(parameter).__name__}. Pass "
                    "model.parameters(), or a list of tg.tensor(..., requires_grad=True)."
                )
            if not parameter.is_leaf or hasattr(parameter.link, "base"):
                raise ValueError(
                    f"{name} cannot train a tensor that was computed from others. Do the "
                    "arithmetic first, as in tg.tensor(0.01 * values, requires_grad=True)."
                )
        if not set(self._parameters()).isdisjoint(parameters):
            raise ValueError("A parameter is in two groups. Put it in only one.")
        group = {**self.defaults, **param_group, "params": list(dict.fromkeys(parameters))}
        self.check_settings(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    @property
    def state(self) -> defaultdict[Tensor, State]:
        """For each parameter, its count of steps and its moments."""
        if self._lent is None:
            self._update_states()
            self._lent = self._state_values()
        return self._state

    def _update_states(self) -> None:
        for bundle in self._bundles:
            bundle.update_states()

    def _drop_bundles(self) -> None:
        """Leave all in each parameter's own state, where a compiled step works on it."""
        self._update_states()
        self._bundled, self._bundles = None, []

    def _first_state(self, parameter: Tensor, group: Group) -> State:
        """A state that acts as an empty one does, so that one program serves every step."""
        if not is_ours(self.update):
            return {}
        zeros = np.zeros(parameter.shape, working_dtype(parameter.dtype))
        return {"step": 0, **dict.fromkeys(self._moments_from_zero(group), zeros)}

    def _moments_from_zero(self, group: Group) -> tuple[str, ...]:
        return self.required_moments

    def _state_values(self) -> list[Any]:
        return [value for state in self._state.values() for value in state.values()]

    def _state_was_edited(self) -> bool:
        return self._lent is not None and not all(
            then is now for then, now in zip_longest(self._lent, self._state_values())
        )

    # ---- stepping

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            clear_gradient(parameter, set_to_none)
        if not set_to_none:  # step() will not see which parameters the loss no longer reaches
            self._check_up_to_date(self._parameters())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient, or, on an error or Ctrl-C, all or none."""
        check_not_a_worker()
        loss = None
        if closure is not None:
            with recording(True):
                loss = closure()
        bundles = self._current_bundles()
        for bundle in bundles:
            grad = bundle.collect_gradients()
            if not holds(np.vdot(grad, grad) < math.inf):  # quicker than looking at each entry
                self._inspect_gradients(bundle)
        outcomes = [(bundle, self._outcome(bundle)) for bundle in bundles]
        carry_out(lambda: self._commit(outcomes))  # nothing is changed before this point
        return loss

    def _outcome(self, bundle: Bundle) -> Outcome:
        weights, step = bundle.copy_of_weights(), bundle.step + 1
        moments = {name: moment.copy() for name, moment in bundle.moments.items()}
        self.update(weights, bundle.grad, moments, step, bundle.group)
        # Under a smaller eps, even such tiny moments would count.
        if may_hold(is_due := step % FLUSH_EVERY == 0) and bundle.group.get("eps", 1) >= 1e-10:
            flush_tiny(moments, is_due)
        if len(moments) != len(bundle.moments):
            for name, moment in moments.items():
                if getattr(moment, "shape", None) != weights.shape:
                    raise ValueError(f"moments[{name!r}] must be an array shaped like the weights.")
        return Outcome(weights.astype(bundle.dtype, copy=False), moments, step)

    def _commit(self, outcomes: list[tuple[Bundle, Outcome]]) -> None:
        for bundle, outcome in outcomes:
            bundle.commit(outcome)
        if self._lent is not None:
            self._update_states()
            self._lent = self._state_values()

    def _check_up_to_date(self, suspects: Iterable[Tensor]) -> None:
        """Raise if one of these has been replaced by a parameter that nothing trains."""
        if newcomers := [pair for pair in successors(suspects) if pair[1].requires_grad]:
            trained = {id(p) for other in list(_living.values()) for p in other._parameters()}
            for name, parameter in newcomers:
                if id(parameter) not in trained:
                    raise RuntimeError(
                        f"{name!r} was put into the model after this optimiser was made, in place "
                        "of a parameter that it holds, and would not be trained. Make the "
                        "optimiser again, after the last change to the model."
                    )

    def _current_bundles(self) -> list[Bundle]:
        wanted = [
            (id(group), id(parameter), grad.dtype)
            for group in self.param_groups
            for parameter in group["params"]
            if (grad := parameter.grad) is not None
        ]
        if wanted == self._bundled and not self._state_was_edited():
            return self._bundles
        self._check_up_to_date(p for p in self._parameters() if p.grad is None)
        if not wanted:
            raise RuntimeError(
                f"{type(self).__name__}.step() found no gradients. Call zero_grad(), then "
                "loss.backward(), then step(), and check that this optimiser was given the "
                "parameters of the model that made the loss."
            )
        self._update_states()
        self._bundled = None  # in case of an interrupt between the next two lines
        self._bundles = [bundle for group in self.param_groups for bundle in self._sort(group)]
        self._bundled = wanted
        return self._bundles

    def _sort(self, group: Group) -> list[Bundle]:
        # Machine code is quicker without the joining. A user's rule gets what it does eagerly.
        is_apart = interpreter.get() and is_ours(self.update)
        alike = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                state = self._state[parameter]
                step = state.get("step", 0)
                step = id(step) if isinstance(step, StandIn) else step  # equal ones are one object
                alike[parameter.dtype, step, frozenset(state)].append(parameter)
        if is_apart:
            return [Single(group, p, self._state[p]) for some in alike.values() for p in some]
        return [Bundle(group, some, [self._state[p] for p in some]) for some in alike.values()]

    def _inspect_gradients(self, bundle: Bundle) -> None:
        # An optimiser with an eps squares the gradient. One overflow would stop it for good.
        largest = np.finfo(bundle.grad.dtype).max
        limit = np.sqrt(largest) if "eps" in bundle.group else largest
        for parameter in bundle.parameters:
            size = np.abs(parameter.grad).max(initial=0)
            if not holds(size <= limit):
                name = repr(parameter.name) if parameter.name else "a parameter"
                fault = "too large to square" if np.isfinite(size) else "not finite"
                raise FloatingPointError(
                    f"The gradient of {name}, of shape {parameter.shape}, is {fault} ({size}), so "
                    "no parameter was changed. Look for NaN or inf in the data, lower the "
                    "learning rate, or scale the inputs."
                )

    # ---- saving

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that training needs to go on: also where dropout and shuffling stand."""
        self._update_states()
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        groups = [{**g, "params": [numbers[p] for p in g["params"]]} for g in self.param_groups]
        states = {number: self._state[p] for p, number in numbers.items() if self._state.get(p)}
        random_state = randomness.training.bit_generator.state
        return copy.deepcopy(
            {"state": states, "param_groups": groups, "random_state": random_state}
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved state, or raise and change nothing."""
        name = type(self).__name__
        check_keys(state_dict, ["state", "param_groups"], name, optional=["random_state"])
        groups = self._checked_groups(state_dict["param_groups"])
        parameters = dict(enumerate(self._parameters()))
        saved = state_dict["state"]
        check_keys(saved, [], name, optional=parameters)
        states = {parameters[n]: self._checked_state(n, parameters[n], saved[n]) for n in saved}

        # A state with no step taken is a fresh start, in which tg.seed decides.
        if "random_state" in state_dict and any(state["step"] for state in states.values()):
            randomness.resume_training(state_dict["random_state"])

        def assign() -> None:
            for group, loaded in zip(self.param_groups, groups, strict=True):
                group.clear()
                group.update(loaded)
            self._state.clear()
            self._state.update(states)
            self._bundles, self._bundled = [], None

        carry_out(assign)

    def _checked_groups(self, saved: Any) -> list[Group]:
        sizes = [len(group["params"]) for group in self.param_groups]
        try:
            saved_sizes = [len(group["params"]) for group in saved]
        except (TypeError, KeyError, IndexError):
            raise ValueError("The saved param_groups are not those of an optimiser.") from None
        if saved_sizes != sizes:
            raise ValueError(
                f"The saved optimiser has groups of {saved_sizes} parameters, but this one has "
                f"{sizes}. Build the model and the optimiser as they were when saved."
            )
        groups = []
        for ours, theirs in zip(self.param_groups, saved, strict=True):
            check_keys(theirs, self.defaults, type(self).__name__, optional=NOT_SETTINGS)
            groups.append({**copy.deepcopy(theirs), "params": ours["params"]})
            self.check_settings(groups[-1])
        return groups

    def _checked_state(self, number: int, parameter: Tensor, saved: Any) -> State:
        known = saved if self.moment_names is None else self.moment_names
        check_keys(saved, ["step", *self.required_moments], type(self).__name__, optional=known)
        state: State = {"step": whole("The saved step", saved["step"], 0)}
        for name in [name for name in known if name != "step" and name in saved]:
            label, dtype = f"{name} of parameter {number}", working_dtype(parameter.dtype)
            state[name] = saved_array(label, saved[name], parameter.shape, dtype)
        return state

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own bundles, since copying parts views from their base."""
        self._update_states()
        return {**vars(self), "_bundles": [], "_bundled": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _living[id(self)] = self

    def __repr__(self) -> str:
        groups = [
            ", ".join(f"{key}={value!r}" for key, value in group.items() if key != "params")
            for group in self.param_groups
        ]
        return f"{type(self).__name__}({'; '.join(groups)})"


def _listed(params: Any) -> list[Any]:
    if isinstance(params, Tensor | Module | Mapping | set | np.ndarray) or callable(params):
        raise TypeError(
            f"An optimiser takes parameters in order, not one {type(params).__name__}. Pass "
            "model.parameters(), or a list such as [W, b]."
        )
    return list(params)
