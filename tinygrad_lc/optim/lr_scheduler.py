"""Schedules for the learning rate. Call `step()` after each epoch, or after each batch."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tinygrad_lc._checks import check_keys, number, whole
from tinygrad_lc.nn.parameter import carry_out
from tinygrad_lc.optim.optimizer import Optimizer


class LRScheduler:
    """Subclass it and write `next_lr`. As in PyTorch, several can act on one optimiser.

    A new schedule starts from the current rate, or from the first if an earlier one has spent it.
    """

    _settings: tuple[str, ...] = ()  # a saved schedule must agree on these
    _floor = 0.0  # from this rate or below, it could never move

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"A schedule takes an optimiser, not {type(optimizer).__name__}.")
        self.optimizer = optimizer
        self.last_epoch = 0
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
            if group["lr"] <= self._floor and not optimizer._warming_up:
                group["lr"] = max(group["lr"], group["initial_lr"])

    def next_lr(self, epoch: int, lr: float, initial_lr: float) -> float:
        """The rate for `epoch`, given the rate before it and the rate at the start."""
        raise NotImplementedError(f"{type(self).__name__} needs a method next_lr().")

    def step(self) -> None:
        epoch = self.last_epoch + 1
        groups: list[Any] = self.optimizer.param_groups
        rates = [self.next_lr(epoch, g["lr"], g.setdefault("initial_lr", g["lr"])) for g in groups]
        self._set(epoch, rates)

    def _set(self, epoch: int, rates: list[float]) -> None:
        rates = [number("A scheduled learning rate", rate) for rate in rates]
        pairs = list(zip(self.optimizer.param_groups, rates, strict=True))
        warming_up = 0 in rates and (self.optimizer._warming_up or not epoch)

        def assign() -> None:
            self.last_epoch, self.optimizer._warming_up = epoch, warming_up
            for group, rate in pairs:
                group["lr"] = rate

        carry_out(assign)

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._settings}
        return {**settings, "last_epoch": self.last_epoch, "last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved position, or raise and change nothing."""
        name = type(self).__name__
        check_keys(state_dict, self.state_dict(), name)
        for setting in self._settings:
            if state_dict[setting] != getattr(self, setting):
                raise ValueError(
                    f"The saved {name} has {setting}={state_dict[setting]!r}, but this one has "
                    f"{getattr(self, setting)!r}. Build it as it was when saved."
                )
        rates, count = state_dict["last_lr"], len(self.optimizer.param_groups)
        if not isinstance(rates, list) or len(rates) != count:
            raise ValueError(f"The saved {name} is not for {count} parameter groups.")
        self._set(whole("The saved last_epoch", state_dict["last_epoch"], 0), rates)


class StepLR(LRScheduler):
    """Multiply the rate by `gamma` every `step_size` steps."""

    _settings = ("step_size", "gamma")

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = whole("step_size", step_size), number("gamma", gamma)
        super().__init__(optimizer)

    def next_lr(self, epoch: int, lr: float, initial_lr: float) -> float:
        return lr if epoch % self.step_size else lr * self.gamma


class ExponentialLR(StepLR):
    """Multiply the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiply the rate by `gamma` at each of the `milestones`."""

    _settings = ("milestones", "gamma")

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones = tuple(sorted(whole("A milestone", epoch) for epoch in milestones))
        self.gamma = number("gamma", gamma)
        super().__init__(optimizer)

    def next_lr(self, epoch: int, lr: float, initial_lr: float) -> float:
        return lr * self.gamma ** self.milestones.count(epoch)


class CosineAnnealingLR(LRScheduler):
    """Lower the rate to `eta_min` along half a cosine, in `T_max` steps. Then it rises again."""

    _settings = ("T_max", "eta_min")

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = whole("T_max", T_max), number("eta_min", eta_min)
        self._floor = self.eta_min
        super().__init__(optimizer)

    def next_lr(self, epoch: int, lr: float, initial_lr: float) -> float:
        before, now = ((1 + math.cos(math.pi * t / self.T_max)) / 2 for t in (epoch - 1, epoch))
        if not before:  # at the bottom, there is nothing left to scale
            return lr + (initial_lr - self.eta_min) * now
        return self.eta_min + (lr - self.eta_min) * now / before


class LambdaLR(LRScheduler):
    """The rate at the start times `lr_lambda(epoch)`: for a warm-up, or any shape of your own."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        if not callable(lr_lambda):
            raise TypeError("lr_lambda must be one function, from an epoch to a factor.")
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)
        self._set(0, [self.next_lr(0, g["lr"], g["initial_lr"]) for g in optimizer.param_groups])

    def next_lr(self, epoch: int, lr: float, initial_lr: float) -> float:
        return initial_lr * self.lr_lambda(epoch)
