"""The tables in docs/numpy.md list every function that tensors support, and no other."""

import operator
import pydoc
import re
from pathlib import Path

import tinygrad_lc as tg
from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS, name_of

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"


def names_in(cell):
    return re.findall(r"`([\w.]+)`", cell)


def listed():
    section = PAGE.read_text("utf-8").split("## Supported functions")[1].split("\n## ")[0]
    for table in re.findall(r"(?:^\|.*\n)+", section, re.M):
        (_, heading), _, *rows = [line.split("|")[1:3] for line in table.splitlines()]
        for left, right in rows:
            for name in names_in(right):
                if modules := names_in(heading):
                    yield f"{modules[0]}.{name}"
                else:
                    yield from (f"np.{name}.{method}" for method in names_in(left))


def found(name):
    """The function of this name, or the name itself if that is how it is registered."""
    by_name = name.replace("np.", "numpy.", 1)
    return by_name if by_name in IMPLEMENTATIONS else pydoc.locate(by_name)


def test_the_page_is_true():
    documented = {found(name): name for name in listed()}
    assert [name for key, name in documented.items() if key not in IMPLEMENTATIONS] == []

    # A function that is registered by name gains a second key when it is first called.
    called = {pydoc.locate(key) for key in documented if isinstance(key, str)}
    not_functions = {operator.getitem, operator.setitem, tg.Sparse, "out=", "dtype="}
    rest = IMPLEMENTATIONS.keys() - documented.keys() - called - not_functions
    built_in = [key for key in rest if is_built_in(IMPLEMENTATIONS[key].call)]
    assert [key if isinstance(key, str) else name_of(key) for key in built_in] == []


def is_built_in(call):
    """Other tests register ops of their own."""
    return getattr(call, "func", call).__module__.startswith("tinygrad_lc.")
