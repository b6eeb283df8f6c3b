import importlib.util
import os

# The arrays here are small, and parallel test workers would fight over BLAS threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import HealthCheck, settings

COMMON = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=20, derandomize=True, **COMMON)
settings.register_profile("thorough", max_examples=500, derandomize=False, **COMMON)
settings.load_profile("quick")  # pytest --hypothesis-profile=thorough searches further

OPTIONAL = {
    "jax", "llvmlite", "matplotlib", "mpmath", "nbclient", "nbformat", "pandas", "pexpect",
    "playwright", "pooch", "scipy", "sklearn", "torch",
}  # fmt: skip


def skip_if_a_library_is_missing(report, call):
    """What needs an optional library skips without it, unless REQUIRE_PEERS is set, as in CI."""
    error = call.excinfo.value if report.failed and call.excinfo else None
    error = getattr(error, "__cause__", None) or error  # pytest wraps a failed import
    if isinstance(error, ModuleNotFoundError) and not os.environ.get("REQUIRE_PEERS"):
        library = (error.name or "").partition(".")[0]
        if library in OPTIONAL and not importlib.util.find_spec(library):
            report.outcome = "skipped"
            report.longrepr = (report.fspath, 0, f"{library} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return skip_if_a_library_is_missing(report, report.call)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    return skip_if_a_library_is_missing((yield), call)
