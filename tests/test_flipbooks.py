"""The site's stand-ins for widgets. tests/test_site.py works them in a browser."""

import json
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from cogbottle.lab.teaching.widgets import Sliders, slider

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))
from flipbooks import ROOT, Control, Flipbook, ends_in_widget, flipbooks


def test_every_widget_has_one_flipbook():
    found = []
    for path in sorted(ROOT.glob("nbs/*/*.ipynb")):
        for cell in filter(ends_in_widget, json.loads(path.read_bytes())["cells"]):
            [book] = [book for book in flipbooks().values() if book.shown_by(cell)]
            assert path == ROOT / "nbs" / f"{book.lesson}.ipynb"
            assert book.html().count("<label>") == len(book.controls)
            found.append(book.name)
    assert sorted(found) == sorted(flipbooks())


def titled(a, b):
    figure = Figure(figsize=(1, 0.4))
    figure.suptitle(f"{a} {b}")
    return figure


def test_each_picture_is_the_widgets_own_at_that_setting(tmp_path):
    widget = Sliders(titled, a=slider("a", 0, 0, 9, 1), b=slider("b", 0, 0, 9, 1))
    controls = {"a": Control("a", 2, [1, 2]), "b": Control("b", 5, [5, 6, 7])}
    book = Flipbook("book", "", "", controls)
    book.draw(widget, tmp_path)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 6
    widget.controls["a"].value, widget.controls["b"].value = 2, 5
    assert (tmp_path / "1-0.png").read_bytes() == widget.picture.value
    assert "book/1-0.png" in book.html()
    with pytest.raises(AssertionError, match="a cannot be 10"):
        Flipbook("book", "", "", {"a": Control("a", 10, [10])}).draw(widget, tmp_path)


def test_a_menu_keeps_text_as_text():
    assert "&lt;b&gt;" in Control("question", "<b>", ["<b>"]).html()
