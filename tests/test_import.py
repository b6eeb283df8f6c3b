import platform
import subprocess
import sys

import pytest

import tinygrad_lc as tg


def printed_by(code):
    command = [sys.executable, "-W", "error", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_importing_loads_no_library_but_numpy():
    found = printed_by(
        "import sys, numpy; before = set(sys.modules); import tinygrad_lc\n"
        "new = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*new - sys.stdlib_module_names - {'numpy'})"
    )
    assert found.split() == ["tinygrad_lc"]


def test_importing_changes_no_setting_and_warns_of_nothing():
    printed_by("""
import gc, os, random, sys, threading, warnings, numpy as np
def settings():
    return (
        np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist(), random.getstate(),
        dict(os.environ), list(warnings.filters), gc.get_threshold(), gc.isenabled(),
        sys.getrecursionlimit(), sys.excepthook, list(sys.meta_path), threading.active_count(),
        {name: id(item) for name, item in vars(np).items() if callable(item)},
    )
before = settings()
import tinygrad_lc
assert settings() == before
""")


def test_importing_survives_functions_that_numpy_removes():
    """All go but the ufuncs and the twins of ndarray's methods, which tensors are made of."""
    found = printed_by("""
import numpy as np, numpy.lib.stride_tricks
kind = type(np.sum)
for module in np, np.linalg, np.lib.stride_tricks:
    for name, item in list(vars(module).items()):
        is_method = module is np and hasattr(np.ndarray, name)
        if (type(item) is kind and not is_method) or name == "fix":
            delattr(module, name)
import tinygrad_lc as tg
print(hasattr(np, "fix"), hasattr(np, "trapezoid"), np.trunc(tg.tensor(2.5)).item())
""")
    assert found.split() == ["False", "False", "2.0"]


on_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="about glibc's allocator")

# With one more array behind them, freed arrays go back to the system only if each was mapped alone.
MEGABYTES_KEPT = """
def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20
before = resident()
arrays = [np.ones(2**20) for _ in range(13)]
del arrays[:-1]
print(resident() - before - 8)
"""


@on_glibc
@pytest.mark.parametrize(
    "work",
    [
        "",
        "for _ in range(20): tg.grad(lambda x: np.sum(x * x))(np.ones(1000))",
        "tg.grad(lambda x: np.sum(np.sin(np.sin(np.sin(np.sin(x))))))(np.ones(2**18))",
    ],
    ids=["import", "small loop", "one large pass"],
)
def test_unrelated_arrays_still_go_back_to_the_system(work):
    start = "import resource, numpy as np, tinygrad_lc as tg"
    assert float(printed_by(f"{start}\n{work}\n{MEGABYTES_KEPT}")) < 8  # of 96 that were freed


@on_glibc
def test_a_loop_over_large_arrays_reuses_its_memory():
    faults = printed_by("""
import resource, numpy as np, tinygrad_lc as tg
step, x = tg.grad(lambda x: np.sum(np.sin(np.sin(np.sin(np.sin(x)))))), np.ones(2**17)
for _ in range(10):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step(x)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
""")
    assert int(faults) < 128  # half the pages of one array


@pytest.mark.parametrize(
    ("call", "library", "extra"),
    [
        ("tg.plot", "matplotlib", "plot"),
        ("tg.scipy", "scipy", "scipy"),
        ("tg.sklearn", "sklearn", "sklearn"),
        ("tg.testing", "hypothesis", "testing"),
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
