"""The tutorial's notebook is made from its page.

After editing docs/tutorial.md, run `python tests/examples/test_tutorial.py`.
"""

import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
NOTEBOOK = ROOT / "examples" / "tutorial.ipynb"
CODE_AND_OUTPUT = re.compile(r"```python\n(.*?)\n```\n(?:\n```text\n(.*?)\n```\n)?", re.S)


def notebook_of_the_page():
    pieces = CODE_AND_OUTPUT.split(re.sub(r" It is also \[a notebook\]\S+", "", PAGE))
    cells = []
    for prose, code in zip(pieces[::3], [*pieces[1::3], ""], strict=True):
        prose = re.sub(r"\]\((\w+\.md)", r"](../docs/\1", prose.strip())
        cells += [new_markdown_cell(prose), new_code_cell(code)]
    cells = [cell for cell in cells if cell.source]
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


def test_the_notebook_is_in_step_with_the_page():
    assert nbformat.read(NOTEBOOK, 4) == notebook_of_the_page()


def test_the_notebook_runs_and_prints_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(NOTEBOOK, 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell, (_, shown) in zip(cells, CODE_AND_OUTPUT.findall(PAGE), strict=True):
        printed = "".join(output.get("text", "") for output in cell.outputs)
        for passage in shown.split("..."):
            assert passage.strip("\n") in printed
    results = [output.data for cell in cells for output in cell.outputs if "data" in output]
    assert [result["text/html"][:7] for result in results] == ["<iframe"]


if __name__ == "__main__":
    nbformat.write(notebook_of_the_page(), NOTEBOOK)
