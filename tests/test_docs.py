"""The manual's examples run, and its figures are those of the records."""

import re
import runpy
import shlex

import pytest

from cogbottle.cli.catalogue import find_recipe
from cogbottle.cli.commands import main
from cogbottle.cli.running import settings_of
from cogbottle.lab.records.results import arms_of, mean_and_std, read_record, scores
from cogbottle.lab.teaching.plots import paired_difference


@pytest.mark.trains
@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_python_examples_run(root, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (root / page).read_text("utf-8")
    for command in re.findall(r"^`cogbottle (run .*)`:$", text, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_the_readme_quotes_the_records(root):
    readme = (root / "README.md").read_text("utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \| `(\w+)`[^|]*\| (.*) \|$", readme, re.MULTILINE)
    assert len({recipe for recipe, _, _ in rows}) == 6
    for recipe, metric, cells in rows:
        record = read_record(root / "results" / f"{recipe}.json")
        for cell in cells.split(", "):
            arm, quoted = cell.split(" ", 1)
            assert quoted == mean_and_std(scores(record, arm, metric)), (recipe, metric, arm)


@pytest.mark.parametrize("metric", ["program_accuracy", "accuracy_ood", "accuracy_iid"])
def test_the_manual_quotes_the_record_on_shapes_syget(root, metric):
    record = read_record(root / "results/il-shapes-syget.json")
    baseline, il = (scores(record, arm, metric) for arm in ("baseline", "il"))
    cells = f"| {mean_and_std(baseline)} | {mean_and_std(il)} | {paired_difference(il, baseline)} |"
    row = rf"\| `{metric}` \|[^|]*{re.escape(cells)}"
    assert re.search(row, (root / "docs/data.md").read_text("utf-8"))


@pytest.mark.parametrize(
    "name", ["sam-cifar10n", "sam-cifar-pairs", "sam-cifar-pairs-overfit", "sam-cifar10-finetune"]
)
def test_the_page_on_recipes_quotes_the_classifiers_records(root, name):
    record = read_record(root / "results" / f"{name}.json")
    page = (root / "docs/recipes.md").read_text("utf-8")
    (row,) = (line for line in page.splitlines() if line.startswith(f"| `results/{name}.json`"))
    quoted = [mean_and_std(scores(record, arm, "accuracy")) for arm in arms_of(record)]
    assert " | ".join(quoted) in row


def test_the_pages_quote_the_record_of_the_small_clip(root):
    record = read_record(root / "results/sparo-clip-flickr8k.json")
    assert settings_of(record) == find_recipe("sparo-clip").preset("small")
    page = (root / "docs/recipes.md").read_text("utf-8")
    for metric in ("retrieval", "retrieval_text_to_image_10", "retrieval_image_to_text_10"):
        quoted = [mean_and_std(scores(record, arm, metric)) for arm in arms_of(record)]
        assert re.search(rf"\| `{metric}` \|[^|]*\| {re.escape(' | '.join(quoted))} \|", page)


def test_the_api_reference_is_current(root):
    written = runpy.run_path(str(root / "tools/api_page.py"))["page"]()
    assert (root / "docs/api.md").read_text("utf-8") == written, "run: python tools/api_page.py"
