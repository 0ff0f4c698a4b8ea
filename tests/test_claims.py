"""docs/claims.md says what the records, the slides and the lessons say."""

import copy
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))

import claims
import claims_page
import lessons
from claims import NOT_SEEN, QUALIFIED, SEEN, Finding, compare, findings, stored, verdict

from cogbottle.cli.catalogue import find_recipe
from cogbottle.cli.commands import parse
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.settings import override

CLAIMS = {claim.title: claim for part in claims.parts().values() for claim in part}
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
    page = claims_page.page(lambda name: (cifar if "cifar" in name else digits)(name))
    row = "(#obf-improves-on-sam) | {} |"
    assert row.format(NOT_SEEN) in claims_page.PAGE.read_text("utf-8")
    assert row.format(QUALIFIED) in page


def test_forgetting_wins_its_contest_if_it_follows_accuracy():
    def follow(run):
        run["metrics"]["forgetting_0.1"] = run["metrics"]["accuracy"]

    assert claims.rank(changed("sam-forgetting-quick", follow), "sam-forgetting-quick").holds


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
    assert compare(*asked).holds is ahead and "3 seeds" in compare(*asked).text
    assert compare(*asked, level=True).holds is level


def test_a_seed_cannot_be_pooled_twice():
    with pytest.raises(UsageError, match="a seed twice"):
        compare(stored, "", "accuracy", "sam-digits+sam-digits:sam", "sam-digits:plain")


def test_the_rule_is_the_one_that_the_page_states():
    yes, no = Finding("", True, []), Finding("", False, [])
    claim = claims.Claim("", "", "", [], shown="live", full="clip")
    assert verdict(claim, [yes], [yes]) == SEEN
    assert verdict(claim, [yes], [yes, no]) == QUALIFIED
    assert verdict(claim, [yes, no], [yes]) == NOT_SEEN
    assert verdict(claim, [], [yes]) == claims.FULL_SCALE
    assert verdict(replace(claim, full=""), [], [yes]) == claims.NO_RECORD["live"]
    for claim in CLAIMS.values():
        assert not claim.decided_by or not all(each.get("level") for each in claim.decided_by)


def test_each_verdict_is_its_lessons():
    for title, claim in CLAIMS.items():
        if claim.decided_by or claim.ranking:
            said = lessons.plain(lessons.prose(claim.lessons[0]))
            assert claim.concludes and claim.concludes in said, f"requote {claim.lessons[0]}"
            seen = verdict(claim, *findings(claim)) != NOT_SEEN
            assert seen is claim.lesson_sees, title


def test_no_figure_of_ours_is_typed():
    for title, claim in CLAIMS.items():
        labels = [each["what"] for each in claim.decided_by + claim.also]
        typed = " ".join([claim.says, claim.ours, claim.concludes, *labels])
        assert not re.findall(NUMBER, typed), title


def test_the_full_scale_commands_are_valid():
    for command in sum(claims.declared()["full"].values(), []):
        args = parse(shlex.split(command)[1:])
        recipe = find_recipe(args.recipe)
        override(recipe.preset(args.preset), args.overrides)
        assert set(args.arms or []) <= set(recipe.arms), command


@pytest.fixture(scope="module")
def slides(root):
    "The lines under each heading of the slides."
    path = root.parent / "shared/slides.txt"
    if not path.exists():
        pytest.skip("../shared/slides.txt is absent")
    found = {}
    for line in path.read_text("utf-8").splitlines():
        if line.startswith("#"):
            heading = lessons.plain(re.sub(r"^#+|<sup>.*?</sup>", "", line))
            lines = found.setdefault(heading, [])
        lines.append(line)
    return found


def figures(text):
    return re.findall(NUMBER, re.sub(r"\\pm|\]\(#.*?\)|\[\d\]", " ", text))


def in_order(some, among):
    rest = iter(among)
    return all(each in rest for each in some)


def misquoted(claim, slides):
    "The published figures and rows of `claim` that its slide does not have."
    lines = [figures(line) for line in slides[claim.slide]]
    everything = sum(lines, [])
    wrong = [figure for figure in figures(claim.published) if figure not in everything]
    rest = iter(lines)  # A row of `table` is on one line, below the row before it.
    for row in claims_page.published_rows(claim)[1:]:
        quoted = figures(" ".join(row))
        if not any(in_order(quoted, line) for line in ([everything] if claim.clip else rest)):
            wrong.append(row[0])
    return wrong


def test_each_published_figure_is_on_its_slide(slides):
    assert {title: wrong for title, c in CLAIMS.items() if (wrong := misquoted(c, slides))} == {}


def test_a_mistyped_or_misplaced_figure_is_noticed(slides):
    claim = CLAIMS["OBF improves on SAM"]
    assert misquoted(replace(claim, published="77.94 for ResNet-50"), slides) == ["77.94"]
    assert misquoted(replace(claim, table=[[], ["turned", "74.49 → 72.77"]]), slides) == ["turned"]


def test_every_slide_has_a_claim_or_is_listed_as_having_none(slides):
    cited = {heading for claim in CLAIMS.values() for heading in (claim.slide, *claim.also_on)}
    assert slides.keys() - cited == set(claims.declared()["no_claim"])
    assert cited <= slides.keys()
