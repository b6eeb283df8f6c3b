import pytest

from tinygrad_lc.compiler.backends import has_native


@pytest.fixture(scope="session", params=["native", "numpy"])
def backend(request):
    if request.param == "native" and not has_native():
        pytest.skip("llvmlite is not installed")
    return request.param
