"""The package's random numbers. They are apart from `np.random`, which we never touch."""

from typing import Any

import numpy as np

# Two streams, so that building another model does not change the course of a training run.
initialisation = np.random.default_rng()
training = np.random.default_rng()  # dropout and shuffling


def seed(n: int) -> None:
    """Fix initialisation, dropout and shuffling from here on."""
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"A seed must be a whole number from 0, not {n!r}.")
    children = np.random.SeedSequence(n).spawn(2)
    for stream, child in zip((initialisation, training), children, strict=True):
        stream.bit_generator.state = np.random.PCG64(child).state


def uniform(shape: tuple[int, ...], stream: np.random.Generator = training) -> np.ndarray:
    """What dropout draws."""
    return stream.random(shape, np.float32)


def resume_training(state: Any) -> None:
    """Put dropout and shuffling back to a saved `training.bit_generator.state`."""
    checked = np.random.PCG64()
    try:
        checked.state = state
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise ValueError(f"The saved random state is not valid: {error}") from None
    training.bit_generator.state = checked.state
