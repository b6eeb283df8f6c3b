import numpy as np

import tinygrad_lc as tg


def test_naming_a_view_does_not_bring_it_up_to_date():
    def f(x):
        y = x * 2
        row = y[0]
        y[0] = row[::-1] ** 2
        return y

    x, compiled = np.arange(4.0).reshape(2, 2), tg.compile(tg.jacobian(f))
    np.testing.assert_array_equal(compiled(x), tg.jacobian(f)(x))
    assert "row = y[0]" in compiled.source
