"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        raise ModuleNotFoundError(
            f"{feature} needs {package}, which comes with the {extra!r} extra. In a checkout of "
            f'tinygrad_lc, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
