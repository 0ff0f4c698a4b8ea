"""docs/claims.md says what the records and the slides say."""

import copy
import json
import re
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))

import claims_page
from claims_page import NOT_SEEN, QUALIFIED, SEEN, Finding, compare, entry, rank, stored, verdict

from cogbottle.lab.errors import UsageError

CLAIMS = {claim.title: claim for part in claims_page.PARTS.values() for claim in part}
NUMBER = r"(?<![\w/.-])\d+(?:[.,]\d+)*(?![^\W_])"  # not the digits in V1 or ResNet-50


def changed(name, change):
    "The stored records, with `change` applied to each run of the record `name`."
    record = copy.deepcopy(stored(name))
    for run in record["runs"]:
        change(run)
    return lambda asked: record if asked == name else stored(asked)


def test_the_page_is_what_the_records_give():
    written = claims_page.PAGE.read_text("utf-8").splitlines()
    assert written == claims_page.page().splitlines(), "run: python tools/claims_page.py"


def test_a_changed_record_changes_the_page_and_the_verdict():
    def favour_obf(run):
        run["metrics"]["accuracy"] += 0.1 * (run["arm"] == "obf")

    cifar, digits = changed("sam-cifar10", favour_obf), changed("sam-digits", favour_obf)
    claim = CLAIMS["OBF improves SAM, GSAM and ASAM"]
    assert NOT_SEEN in entry(claim)
    assert QUALIFIED in entry(claim, lambda name: (cifar if "cifar" in name else digits)(name))


def test_forgetting_beats_flatness_if_it_follows_accuracy():
    def follow(run):
        run["metrics"]["forgetting_0.1"] = run["metrics"]["accuracy"]

    assert rank(changed("sam-forgetting-quick", follow), "sam-forgetting-quick").holds


@pytest.mark.parametrize(
    ("leads", "ahead", "level"),
    [
        ([0.1, 0.11, 0.12], True, False),
        ([0.3, 0.01, 0.02], False, True),
        ([-0.1] * 3, False, False),
    ],
)
def test_a_comparison_pairs_shared_seeds_and_needs_its_whole_interval(leads, ahead, level):
    theirs = [(3, 0.6), (2, 0.4), (1, 0.2)]
    ours = [(0, 0.0), *((seed, x + d) for (seed, x), d in zip(theirs, leads, strict=True))]
    runs = [
        {"arm": arm, "seed": seed, "metrics": {"x": x}}
        for arm, side in (("a", ours), ("b", theirs))
        for seed, x in side
    ]
    asked = (lambda name: {"runs": runs, "config": {}}), "", "x", "r:a", "r:b"
    assert compare(*asked).holds is ahead and "n=3" in compare(*asked).result
    assert compare(*asked, level=True).holds is level


def test_a_seed_cannot_be_pooled_twice():
    with pytest.raises(UsageError, match="a seed twice"):
        compare(stored, "", "accuracy", "sam-digits+sam-digits:sam", "sam-digits:plain")


def test_the_rule_is_the_one_that_the_page_states():
    yes, no = Finding("", "", True), Finding("", "", False)
    claim = claims_page.Claim("", [], "", shown="full")
    assert verdict(claim, [yes], [yes]) == SEEN
    assert verdict(claim, [yes], [yes, no]) == QUALIFIED
    assert verdict(claim, [yes, no], [yes]) == NOT_SEEN
    assert verdict(claim, [], [yes]) == claims_page.NO_RECORD["full"]
    for claim in CLAIMS.values():  # A tie is weak evidence, so it never decides alone.
        assert not claim.decided_by or not all(each.get("level") for each in claim.decided_by)


@pytest.fixture(scope="module")
def slides(root):
    "The lines under each heading of the slides."
    path = root.parent / "shared/slides.txt"
    if not path.exists():
        pytest.skip("../shared/slides.txt is absent")
    found = {}
    for line in path.read_text("utf-8").splitlines():
        if line.startswith("#"):
            heading = " ".join(re.sub(r"^#+|<sup>.*?</sup>|\*", "", line).split())
            lines = found.setdefault(heading, [])
        lines.append(line)
    return found


def figures(text):
    return re.findall(NUMBER, re.sub(r"\\pm|\]\(.*?\)|\[\d\]", " ", text))


def test_each_published_figure_is_on_its_slide(slides):
    for title, claim in CLAIMS.items():
        assert set(figures(claim.published)) <= set(figures(" ".join(slides[claim.slides[0]]))), (
            title
        )


@pytest.mark.parametrize(
    "slide, chapter",
    [
        ("CLOSURE categories: 100 GT programs", "ch2_il"),
        ("OBF vs. standard SAM variants", "ch3_sam"),
        ("Zero-shot and linear probe accuracies", "ch4_sparo"),
    ],
)
def test_each_table_of_the_slides_is_in_its_chapter(root, slides, slide, chapter):
    rows = " ".join(line for line in slides[slide] if "\t" in line)
    means = set(re.findall(r"\d+\.\d+", re.sub(r"(\\pm|±)\s*(<b>)?[\d.]+", " ", rows)))
    notebooks = (root / "nbs" / chapter).rglob("*.ipynb")
    cells = [cell for path in notebooks for cell in json.loads(path.read_bytes())["cells"]]
    tables = (root / "cogbottle" / chapter.partition("_")[2]).rglob("*.toml")
    texts = ["".join(cell["source"]) for cell in cells] + [t.read_text("utf-8") for t in tables]
    typed = re.findall(r"\d+\.\d+", " ".join(texts))
    assert means and set(map(float, means)) - set(map(float, typed)) == set()


def test_every_slide_has_a_claim_or_is_listed_as_having_none(slides):
    cited = {heading for claim in CLAIMS.values() for heading in claim.slides}
    assert slides.keys() - cited == set(claims_page.DECLARED["no_claim"])
    assert cited <= slides.keys()
