import io
import sys
from pathlib import Path

import pexpect
import pytest

from tests.stepper import graphs


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_session_at_a_real_terminal():
    program = "from tests.stepper.graphs import svm; svm().trace.interact(); print('left')"
    root = Path(__file__).parents[2]
    child = pexpect.spawn(sys.executable, ["-c", program], cwd=root, encoding="utf-8", timeout=60)
    for command, reply, prompt in [
        ("", "== sum over classes", "[2/8]"),
        ("b", "== mean over samples", "[1/8]"),
        ("s clip", "clip = relu(score_difference)", "[3/8]"),
        ("s", "== score difference", "[4/8]"),
        ("s", "Paths meet at scores", "[6/8]"),
        ("S", "== score difference", "[4/8]"),
        ("why scores[1, 0]", "blocked by relu", "[4/8]"),
        ("8", "dW = X^T @ g", "[8/8]"),
        ("r", '@matmul.backward("b")', "[8/8]"),
        ("n", "== gradients", "[done]"),
    ]:
        child.expect_exact("h: help")
        child.sendline(command)
        child.expect_exact(reply)
        child.expect_exact(prompt)
    child.expect_exact("> ")
    child.sendeof()
    child.expect_exact("left")
    child.expect(pexpect.EOF)
    child.close()
    assert child.exitstatus == 0


@pytest.mark.parametrize(
    ("typed", "reply"),
    [
        ("", "Step 1 of 8"),
        ("b", "This is the first step."),
        ("99", "The steps are 1 to 8."),
        ("s nowhere", "No stage is called 'nowhere'"),
        ("dance", "'dance' is not a command"),
        ("why W[9, 9]", "is not one of its entries"),
        ("why", "type it as: why W[0, 1]"),
        ("why dW[0, 2]", "for W[0, 2] is -0.5"),
        ("g", "on a log scale"),
        ("l", "step 6     true-class score"),
    ],
)
def test_it_answers_and_ends_with_its_input(typed, reply, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    graphs.svm().trace.interact()
    assert reply in capsys.readouterr().out


def test_q_leaves_at_once(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("q\nn\n"))
    graphs.svm().trace.interact()
    assert "Step 2" not in capsys.readouterr().out
