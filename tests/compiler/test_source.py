"""`.source` reads like a backward pass written by hand, and the user's text in it stays text."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.compiler.agreement import assert_agree, check, pasted

x = np.array([0.5, -1.5, 2.0])
STAGES = ["true-class score", "score difference", "clip", "sum over classes", "mean over samples"]


def test_the_hinge_loss_has_its_stages_and_the_users_names():
    def svm(W, b, X, y):
        logits = X @ W + b
        return tg.losses.hinge_loss(logits, y)

    rng = np.random.default_rng(0)
    args = *(rng.normal(size=shape) for shape in [(4, 2), (2,), (5, 4)]), rng.integers(0, 2, 5)
    source = check(tg.value_and_grad(svm, argnums=(0, 1)), args).source
    assert re.findall("# forward: (.*)", source) == STAGES
    assert re.findall("# backward: (.*)", source) == STAGES[::-1]
    for line in ["def svm(W, b, X, y):", "logits = X @ W + b", "dW = X.T @ dlogits"]:
        assert line in source
    assert re.findall(".*import.*", source) == ["import numpy as np"]
    assert not re.search("require|raise|isnan|tg", source)


def test_indexing_is_undone_under_its_own_stage_and_name():
    def f(z, y):
        with tg.stage("pick"):
            picked = z[y]
        with tg.stage("stand up"):
            column = picked[:, None]
        return np.sum(column * column)

    source = check(tg.grad(f), (x, np.array([0, 0]))).source
    stand_up, pick = source.split("# backward: stand up")[1].split("# backward: pick")
    assert "dpicked[:, None] += dcolumn" in stand_up
    assert "np.add.at(dz, (y,), dpicked)" in pick


def test_dead_code_goes_and_common_terms_are_shared():
    def f(a):
        np.tanh(a)
        return np.exp(a) * np.exp(a) * np.sqrt(4.0)

    source = check(f, (x,)).source
    assert [source.count(name) for name in ("tanh", "np.exp", "sqrt")] == [0, 1, 0]


def test_equal_numbers_of_another_type_or_sign_are_not_shared():
    def f(n):
        return n * 1, n * 1.0, n + 0, n + False, np.signbit(n * 0.0), np.signbit(n * -0.0)

    check(f, (np.array([True, False]),))


def test_brackets_and_literals():
    def f(a, b):
        return (
            [a - (b - a), a / (b * a), (-a) ** 2, -(a**2), (-2) ** np.round(a), (a**2) ** b],
            [(a < b) == (b < 1), ~(a < b) & (a > 0), (a + b)[::-1], (a * b)[..., None].T],
            [a + np.array([np.inf, -np.inf, np.nan]), a * np.float32(0.1), a * 1j, a[[0, 0]]],
            [np.zeros((0, 2)), np.float32([0.1, 1e-30]), np.tri(2, dtype=bool), np.int8(3)],
        )

    check(f, (x, x * x))


@pytest.mark.parametrize(
    "text",
    [
        "a\nraise SystemExit",
        "a\rraise SystemExit",
        "'\"); 1 / 0 #",
        "{0}%s\\",
        "\0\x1b[2J\ud800",
        "np",
        "lambda",
        "a",
        "ª",
        "",
        "1",
        "__debug__",
    ],
)
def test_a_users_text_stays_text(text):
    def f(a, table):
        with tg.stage(text):
            return {text: (np.sin(a) * table[text], text)}

    f.__name__ = text.encode(errors="ignore").decode()
    source = check(f, (x, {text: x})).source
    assert source.replace("\n", "").isprintable()
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))


def test_keyword_arguments_and_names_that_clash():
    def f(t, *, scale, sin):
        abs_ = abs(t)
        t = np.sin(abs_) * scale
        return t + sin + t * abs_

    step = tg.compile(f)
    assert_agree(step(x, scale=2.0, sin=x), f(x, scale=2.0, sin=x))
    assert_agree(pasted(step)(x, sin=-x, scale=3.0), f(x, scale=3.0, sin=-x))


def test_the_source_is_that_of_the_latest_call():
    step = tg.compile(lambda a: a * 2)
    with pytest.raises(AttributeError, match="Call the function first"):
        _ = step.source
    for size in (2, 3, 2):
        step(x[:size])
        assert f"({size},)" in step.source


def test_the_docs_show_the_real_source():
    page = (Path(__file__).parents[2] / "docs" / "compiling.md").read_text("utf-8")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], scope)
    assert scope["step"].source in page
