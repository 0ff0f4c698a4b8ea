"""What nbval cannot see, and proof that it sees the rest."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(p for p in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in p.parts)
every_notebook = pytest.mark.parametrize(
    "path", NOTEBOOKS, ids=lambda path: path.relative_to(ROOT / "nbs").as_posix()
)


def cells(path, kind="code"):
    return [c for c in json.loads(path.read_text("utf-8"))["cells"] if c["cell_type"] == kind]


def ran_top_to_bottom(code_cells):
    """nbval compares nothing for a cell without an execution count."""
    return [cell["execution_count"] for cell in code_cells] == list(range(1, len(code_cells) + 1))


@every_notebook
def test_every_cell_was_run(path):
    assert ran_top_to_bottom(cells(path)), f"run: python tools/nb.py run {path.relative_to(ROOT)}"


def test_an_unexecuted_cell_is_caught():
    code_cells = cells(ROOT / "nbs/lab/errors.ipynb")
    code_cells[-1]["execution_count"] = None
    assert not ran_top_to_bottom(code_cells)


@every_notebook
def test_figures_have_a_caption_and_alt_text(path):
    for cell in cells(path):
        if any(
            kind.startswith("image/") for out in cell["outputs"] for kind in out.get("data", {})
        ):
            source = "".join(cell["source"])
            assert "#| fig-cap:" in source and "#| fig-alt:" in source, source


@every_notebook
def test_outputs_hold_no_error_warning_or_local_path(path):
    for out in (out for cell in cells(path) for out in cell["outputs"]):
        text = "".join(out.get("text", out.get("data", {}).get("text/plain", "")))
        assert out["output_type"] != "error"
        assert not re.search(r"Warning: |site-packages|/(home|root|tmp|Users)/", text), text
        assert str(ROOT) not in text


@pytest.mark.parametrize(
    "path", [*NOTEBOOKS, ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(path):
    if path.suffix == ".md":
        prose = path.read_text("utf-8")
    else:
        prose = "\n".join("".join(cell["source"]) for cell in cells(path, "markdown"))
    targets = re.findall(r"\]\((?!\w+:)([\w./-]+\.\w+)(?:#[\w-]+)?\)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []


def copy_test_settings(folder):
    shutil.copy(ROOT / "pyproject.toml", folder)
    shutil.copytree(ROOT / "tools", folder / "tools")


@pytest.mark.trains
def test_nbval_catches_a_changed_output(tmp_path):
    copy_test_settings(tmp_path)
    original = (ROOT / "nbs/lab/errors.ipynb").read_text("utf-8")
    (tmp_path / "same.ipynb").write_text(original, "utf-8")
    changed = original.replace("did you mean 'sam'", "did you mean 'obf'")
    (tmp_path / "changed.ipynb").write_text(changed, "utf-8")
    command = [sys.executable, "-m", "pytest", "same.ipynb", "changed.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.findall(r"^FAILED (\w+)", result.stdout, re.MULTILINE) == ["changed"]
