"""The update rules. They work in place, since a new array costs more than the arithmetic."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_lc._checks import number
from tinygrad_lc.optim.optimizer import Group, Moments, Optimizer


def _moment(moments: Moments, name: str, like: np.ndarray) -> np.ndarray:
    if name not in moments:
        moments[name] = np.zeros_like(like)
    return moments[name]


def _add_penalty(grad: np.ndarray, weights: np.ndarray, group: Group) -> None:
    """Weight decay as the gradient of `weight_decay / 2 * sum(weights ** 2)`."""
    if group["weight_decay"]:
        grad += group["weight_decay"] * weights


def _check_numbers(group: Group, *names: str) -> None:
    for name in ("lr", "weight_decay", *names):
        group[name] = number(name, group[name])


class SGD(Optimizer):
    """`velocity = momentum * velocity + grad`, then `weights -= lr * velocity`."""

    moment_names = ("momentum_buffer",)

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening}
        super().__init__(params, {**settings, "weight_decay": weight_decay, "nesterov": nesterov})

    def check_settings(self, group: Group) -> None:
        _check_numbers(group, "momentum", "dampening")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("nesterov=True needs a momentum above 0, and no dampening.")

    def _moments_from_zero(self, group: Group) -> tuple[str, ...]:
        return self.moment_names if group["momentum"] and not group["dampening"] else ()

    def update(
        self, weights: np.ndarray, grad: np.ndarray, moments: Moments, step: int, group: Group
    ) -> None:
        _add_penalty(grad, weights, group)
        direction = grad
        if momentum := group["momentum"]:
            if group["dampening"] and "momentum_buffer" in moments:  # not on the first step
                grad *= 1 - group["dampening"]
            direction = velocity = _moment(moments, "momentum_buffer", grad)
            velocity *= momentum
            velocity += grad
            if group["nesterov"]:  # look one step ahead
                direction = grad + momentum * velocity
        weights -= np.multiply(direction, group["lr"], out=grad)


class RMSprop(Optimizer):
    """Divide each gradient by the root of a running mean of its square."""

    moment_names = ("square_avg", "grad_avg", "momentum_buffer")
    required_moments = moment_names[:1]

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "momentum": momentum, "centered": centered})

    def check_settings(self, group: Group) -> None:
        _check_numbers(group, "eps", "momentum")
        group["alpha"] = number("alpha", group["alpha"], 0, 1)

    def update(
        self, weights: np.ndarray, grad: np.ndarray, moments: Moments, step: int, group: Group
    ) -> None:
        _add_penalty(grad, weights, group)
        alpha = group["alpha"]
        spread = mean_square = _moment(moments, "square_avg", grad)
        scratch = grad * grad
        scratch *= 1 - alpha
        mean_square *= alpha
        mean_square += scratch
        if group["centered"]:
            mean = _moment(moments, "grad_avg", grad)
            mean += (1 - alpha) * (grad - mean)
            spread = np.maximum(mean_square - mean * mean, 0)  # rounding can take it below
        np.sqrt(spread, out=scratch)
        scratch += group["eps"]
        grad /= scratch
        direction = grad
        if group["momentum"]:
            direction = _moment(moments, "momentum_buffer", grad)
            direction *= group["momentum"]
            direction += grad
        weights -= np.multiply(direction, group["lr"], out=grad)


class Adam(Optimizer):
    """Step by a running mean of the gradient, over the root of a running mean of its square."""

    moment_names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    required_moments = moment_names[:2]

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        switches = {"amsgrad": amsgrad, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, settings | switches)

    def check_settings(self, group: Group) -> None:
        _check_numbers(group, "eps")
        betas = group["betas"]
        if np.shape(betas) != (2,) or 1 in betas:
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {betas!r}.")
        group["betas"] = tuple(number("Each of betas", beta, 0, 1) for beta in betas)

    def update(
        self, weights: np.ndarray, grad: np.ndarray, moments: Moments, step: int, group: Group
    ) -> None:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        if not group["decoupled_weight_decay"]:
            _add_penalty(grad, weights, group)
        elif group["weight_decay"]:
            weights *= 1 - lr * group["weight_decay"]

        # mean = beta1 * mean + (1 - beta1) * grad
        mean = _moment(moments, "exp_avg", grad)
        mean -= grad
        mean *= beta1
        mean += grad
        # mean_square = beta2 * mean_square + (1 - beta2) * grad ** 2
        mean_square = _moment(moments, "exp_avg_sq", grad)
        grad *= grad
        grad *= 1 - beta2
        mean_square *= beta2
        mean_square += grad
        if group["amsgrad"]:
            largest = _moment(moments, "max_exp_avg_sq", grad)
            mean_square = np.maximum(largest, mean_square, out=largest)

        # Both means start at 0, so early on they are too small by these factors.
        bias1, root_bias2 = 1 - beta1**step, (1 - beta2**step) ** 0.5
        change = np.sqrt(mean_square, out=grad)
        change += group["eps"] * root_bias2
        np.divide(mean, change, out=change)
        change *= lr * root_bias2 / bias1
        weights -= change


class AdamW(Adam):
    """Adam, with weight decay that shrinks the weights directly and bypasses the moments."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True)

    def check_settings(self, group: Group) -> None:
        super().check_settings(group)
        if not group["decoupled_weight_decay"]:
            raise ValueError("These settings are Adam's, not AdamW's. Use tg.optim.Adam for them.")
