import pytest


@pytest.fixture(
    params=[(), ("avx512",), ("avx", "fma", "f16c", "vaes", "vpclmul")],
    ids=["host", "no AVX-512", "no AVX"],
)
def any_processor(request, monkeypatch):
    """Run a test on this processor, and on ones that lack its wider vectors."""
    import llvmlite.binding as llvm

    from tinygrad_lc.compiler.native import machine

    features = llvm.get_host_cpu_features()
    lacking = [name for name in features if features[name] and name.startswith(request.param)]
    if request.param and not lacking:
        pytest.skip("this processor already lacks them")
    features.update(dict.fromkeys(lacking, False))
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
    machine.host.cache_clear()
    assert not request.param or machine.host().vector_bytes <= (
        32 if len(request.param) == 1 else 16
    )
    yield
    machine.host.cache_clear()
