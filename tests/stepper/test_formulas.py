import importlib
import pkgutil
import re
from functools import partial

import numpy as np
import pytest
import scipy.special

import tinygrad_lc as tg
from tinygrad_lc.stepper.formulas import lessons


def built_in_rules():
    modules = [
        importlib.import_module(module.name)
        for module in pkgutil.walk_packages(tg.__path__, "tinygrad_lc.")
        if not module.name.endswith("__main__")
    ]
    found = [item for module in modules for item in vars(module).values() if type(item) is tg.Op]
    return {
        (op.name, argument): op
        for op in found
        if op.is_built_in and op.name not in ("scan", "enclosed")  # only compiled loops have these
        for argument, rule in zip(op.arguments, op.rules, strict=True)
        if rule
    }


RULES = built_in_rules()
NOT_EXPRESSIONS = {
    "kink",
    "bessel_i",
    "sinc",
    "polygamma",
    "frexp",
    "heaviside",
    "ldexp",
    "inverse_gap",
}
ELEMENTWISE = [
    key for key, op in sorted(RULES.items()) if op.elementwise and op.name not in NOT_EXPRESSIONS
]


def test_every_built_in_rule_has_a_lesson_and_every_lesson_a_rule():
    """To fix a failure, add a line to tinygrad_lc/stepper/formulas.toml."""
    taught = {(name, case.partition(",")[0]) for name in lessons() for case in lessons()[name]}
    assert taught == set(RULES)


def test_lessons_are_ascii_and_name_only_what_the_op_has():
    for (name, argument), op in RULES.items():
        formula, intuition = lessons()[name][argument]
        assert formula.startswith(f"d{{{argument}}}") and intuition.endswith("."), name
        assert (formula + intuition).isascii(), name
        assert set(re.findall(r"\{(.*?)\}", formula + intuition)) <= {*op.arguments, "out"}, name


@pytest.mark.parametrize(("name", "argument"), ELEMENTWISE)
def test_an_elementwise_formula_gives_what_the_rule_gives(name, argument):
    op = RULES[name, argument]
    template = lessons()[name][argument][0].partition(" = ")[2]
    expression = re.sub(r"\{(\w+)\}", r"given['\1']", template)
    expression = expression.replace("^", "**").replace(", else", " else")
    functions = {**vars(scipy.special), **vars(np), "sigmoid": scipy.special.expit}
    settings, compared = {"dtype": float} if name == "cast" else {}, 0
    for point in (0.3, 0.8, 0.5), (1.7, 0.6, 0.2), (-0.4, 0.9, 1.3), (0.0, 0.4, 0.7):
        values = dict(zip(op.arguments, np.array(point), strict=False))
        with np.errstate(all="ignore"):
            out = op(*values.values(), **settings)
            stated = eval(expression, {**functions, "g": 1.5, "given": {**values, "out": out}})
        if np.isfinite(out) and np.isfinite(stated):
            position = op.arguments.index(argument)
            trace = tg.explain(
                partial(op, **settings), *values.values(), argnums=position, upstream=1.5
            )
            assert trace.leaves[0].grad == pytest.approx(stated)
            compared += 1
    assert compared


@pytest.mark.parametrize("shapes", [((2, 3), (3, 4)), ((2, 3), 3), (3, (3, 4)), (3, 3)])
def test_matmuls_formula_is_right_for_vectors_too(shapes):
    rng = np.random.default_rng(0)
    a, b = map(rng.random, shapes)
    g = rng.random(np.shape(a @ b))
    for received in tg.explain(lambda a, b: a @ b, a, b, upstream=g)[0].inputs:
        expression = received.formula.partition(" = ")[2].replace("^T", ".T")
        stated = eval(expression, {"a": a, "b": b, "g": g, "outer": np.outer})
        assert stated == pytest.approx(received.contribution)
