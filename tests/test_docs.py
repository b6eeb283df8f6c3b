"""The README and the docs are true: code runs and prints what is shown, and links lead on."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_AND_OUTPUT = re.compile(r"(?ms)^```python\n(.*?)^```\n(?:\s*^```(?:text)?\n(.*?)^```)?")
END_OF_BLOCK = "\0"


def blocks_of(page):
    """Each block of code, with the output that is shown right below it, or else ""."""
    return CODE_AND_OUTPUT.findall(page.read_text("utf-8"))


def is_shown(printed, shown):
    """A line of three dots stands for any text. All the rest must be exactly as printed."""
    passages = re.split(r"\n?^\.\.\.\n", shown, flags=re.M)
    return re.fullmatch(".*".join(map(re.escape, passages)), printed, re.S) is not None


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=name_of)
def test_the_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = blocks_of(page)
    script = tmp_path / "model.py"  # a real file, so that tools can show the source of its rules
    separator = f"print(end={END_OF_BLOCK!r})\n"
    script.write_text(separator.join(code for code, _ in blocks), "utf-8")
    runpy.run_path(str(script), run_name="__main__")

    outputs = capsys.readouterr().out.replace(str(script), script.name).split(END_OF_BLOCK)
    for printed, (_, shown) in zip(outputs, blocks, strict=True):
        assert not shown or is_shown(printed, shown), f"Shown:\n{shown}\nPrinted:\n{printed}"


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("a 1\nb 2\nc 3\n", True),
        ("a 1\n...\nc 3\n", True),
        ("...\nb\n...\n", True),
        ("a 1\nb 7\nc 3\n", False),
        ("a 1\nb 2\n", False),
        ("b 2\n...\n", False),
        ("...\nc 3\n...\na 1\n...\n", False),
    ],
)
def test_false_output_is_noticed(shown, is_true):
    assert is_shown("a 1\nb 2\nc 3\n", shown) == is_true


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
