import subprocess
import sys

import pytest

import tinygrad_lc as tg


def printed_by(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_importing_loads_no_library_but_numpy():
    found = printed_by(
        "import sys, numpy; before = set(sys.modules); import tinygrad_lc\n"
        "new = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*new - sys.stdlib_module_names - {'numpy'})"
    )
    assert found.split() == ["tinygrad_lc"]


@pytest.mark.parametrize(
    ("call", "library", "extra"),
    [
        ("tg.plot", "matplotlib", "plot"),
        ("tg.sklearn", "sklearn", "sklearn"),
        ("tg.testing", "hypothesis", "test"),
        ("tg.datasets.cifar10()", "pooch", "data"),
    ],
)
def test_a_missing_extra_says_what_to_install(call, library, extra):
    message = printed_by(
        f"import sys; sys.modules[{library!r}] = None; import tinygrad_lc as tg\n"
        f"try: {call}\nexcept ImportError as error: print(error)"
    )
    assert f"[{extra}]" in message


def test_every_listed_name_loads():
    assert [name for name in dir(tg) if not hasattr(tg, name)] == []
    with pytest.raises(AttributeError, match="no attribute 'gradient'"):
        _ = tg.gradient
