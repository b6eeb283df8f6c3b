"""Reading what the page writes: dW for the gradient of W, and dW[0, 1] for an entry of it."""

import re
from collections.abc import Container


def without_d(text: str, names: Container[str]) -> str | None:
    """The W of "dW" or the X @ W of "d(X @ W)", if that is one of the names."""
    if not text.startswith("d"):
        return None
    rest = text[1:].strip()
    readings = rest, rest.removeprefix("(").removesuffix(")")
    return next((name for name in readings if name in names), None)


def name_and_index(text: str, names: Container[str]) -> tuple[str, tuple[int, ...]]:
    """A whole name wins over any other reading, so that "dt" and "rows[0]" can be names."""

    def named(part: str) -> str | None:
        return part if part in names else without_d(part.strip(), names)

    found = re.fullmatch(r"(.*)\[\s*(-?\d+(?:[\s,]+-?\d+)*)[\s,]*\]\s*", text, re.DOTALL)
    if named(text) is not None or not found:
        return named(text) or text, ()
    name = found[1].strip()
    return named(name) or name, tuple(map(int, found[2].replace(",", " ").split()))
