"""Every citation has its entry in docs/references.bib, known without building the site."""

import re


def test_every_cited_key_has_one_entry(root):
    keys = re.findall(r"^@\w+\{(.+),", (root / "docs/references.bib").read_text("utf-8"), re.M)
    assert len(set(keys)) == len(keys)
    notebooks = " ".join(path.read_text("utf-8") for path in root.glob("nbs/**/*.ipynb"))
    cited = set(re.findall(r"\[-?@([\w-]+)\]", notebooks))
    assert cited and cited - set(keys) == set()
