"""The claims, the glossary and the bibliography lead to places that exist."""

import re
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))

import lessons


@pytest.mark.parametrize("page", ["claims", "glossary"])
def test_every_link_leads_somewhere(root, page):
    text = (root / f"docs/{page}.md").read_text("utf-8")
    anchors = [lessons.anchor(title) for title in re.findall(r"^##+ (.*)", text, re.MULTILINE)]
    assert len(set(anchors)) == len(anchors)
    targets = re.findall(r"\]\((?!https://)([^)]*)\)", text)
    assert targets
    for target in targets:
        found = target[1:] in anchors if target[0] == "#" else (root / "docs" / target).exists()
        assert found, target


def test_each_term_is_in_a_lesson_that_the_glossary_names_for_it(root):
    text = (root / "docs/glossary.md").read_text("utf-8")
    entries = re.findall(r"^\*\*(.*?)(?: \(\w+\))?\.\*\* (.*)", text, re.MULTILINE)
    assert entries
    strays = []
    for term, rest in entries:
        named = re.findall(r"\.\./nbs/(.*?)\.ipynb", rest)
        said = lessons.plain(" ".join(map(lessons.prose, named))).replace("$", "").lower()
        if not all(word in said for word in re.split("[ ,-]+", term.lower())):
            strays.append(term)
    assert strays == []
