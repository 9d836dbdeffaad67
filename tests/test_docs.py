"""The code in the manual and the notebooks runs, and the API reference is complete."""

import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
MAX_NOTEBOOK_BYTES = 200_000


def extract_code(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", [*filter(extract_code, PAGES)], ids=lambda path: path.name)
def test_page_code_runs(page, mixtures, tmp_path):
    mixtures.to_csv(tmp_path / "run.csv", index=False)
    mixtures[:5].to_csv(tmp_path / "new.csv", index=False)
    command = [sys.executable, "-c", extract_code(page)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def count_figures(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum("image/png" in output.get("data", ()) for output in outputs)


def create_notebook_case(path):
    is_slow = path.stem.startswith(("paper_", "batch_"))
    return pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("path", [*map(create_notebook_case, NOTEBOOKS)])
def test_notebook_runs_and_is_stored_with_its_figures(path, tmp_path):
    notebook = nbformat.read(path, 4)
    stored_count = count_figures(notebook)
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert count_figures(notebook) == stored_count > 0
    assert path.stat().st_size < MAX_NOTEBOOK_BYTES


@pytest.fixture(scope="module")
def write_api():
    return types.SimpleNamespace(**runpy.run_path(ROOT / "docs" / "write_api.py"))


def test_reference_is_up_to_date(write_api):
    assert write_api.OUTPUT_PATH.read_text("utf-8") == write_api.format_page(), "Run make docs."


def test_reference_documents_every_parameter_and_return_value(write_api):
    assert write_api.find_gaps() == [], "List them with: python docs/write_api.py --check"


def test_reference_lists_hooks_on_abstract_classes_only(write_api):
    names = re.findall(r"^#{3,4} `(.*)`", write_api.format_page(), re.MULTILINE)
    assert {"Summary", "Model.predict", "Model.limits", "plot.parity"} <= set(names)
    for hook in ("fit_rows", "fit_samples", "estimate_observation", "report_parameters"):
        owners = [name for name in names if name.endswith(f".{hook}")]
        assert owners
        assert all(name.startswith("Abstract") for name in owners), owners
    assert "AbstractFittedCalibrator.widen" in names


def test_reference_renders_docstring_sections_and_reports_gaps(write_api):
    def scale(x, *factors, offset=0.5) -> float:
        """Scale `x`, for x < 1:

            y = x * factor

        Args:
            x: The input, which
                must be: finite.
            *factors: The factors.
            shift: A removed parameter.

        Raises:
            InputError: If `x*2` overflows.
        """

    entry = write_api.Entry("scale", scale)
    assert write_api.format_entry(entry).split("\n\n")[1:] == [
        "```text\nscale(x, *factors, offset=0.5)\n```",
        "Scale `x`, for x \\< 1:",
        "```text\ny = x * factor\n```",
        "**Args:**",
        "- `x`: The input, which must be: finite.\n"
        "- `*factors`: The factors.\n"
        "- `shift`: A removed parameter.",
        "**Raises:**",
        "- `InputError`: If `x*2` overflows.",
    ]
    gaps = list(write_api.find_entry_gaps(entry))
    assert gaps == ["Args lacks offset", "Args has unknown shift", "no Returns"]


def test_relative_links_resolve():
    for page in PAGES + NOTEBOOKS:
        for link in re.findall(r"\]\((?!https:)([a-zA-Z0-9_./#-]+)\)", page.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), (page.name, link)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, link)
