"""The in-page tasks, done in Chromium by a subject who sees only the screen, on a fake clock."""

import pytest

from cogbottle.lab.teaching.plots import INK, SKY
from cogbottle.motivation.subject import change_task, search_task

pytestmark = pytest.mark.trains

DESKTOP = {"viewport": {"width": 1000, "height": 700}}
PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
ON_STAGE = """() => [...document.querySelectorAll("#stage > :not(:first-child)")].map(
    (node) => [node.getAttribute("fill"), node.textContent])"""
FITS = "document.body.scrollWidth <= innerWidth && document.body.scrollHeight <= innerHeight"


class Subject:
    def __init__(self, page, frame, touch):
        self.page, self.frame, self.touch = page, frame, touch

    def press(self, button):
        (self.frame.tap if self.touch else self.frame.click)(f"#{button}", force=True)

    def after(self, milliseconds):
        self.page.clock.run_for(milliseconds)
        return self.frame.evaluate(ON_STAGE)

    def say(self, yes):
        if self.touch:
            self.press("yes" if yes else "no")
        else:
            self.page.keyboard.press("j" if yes else "f")
        self.page.clock.run_for(400)

    def remember(self, decide):
        squares, (probe,) = self.after(500), self.after(1500)
        self.say(decide(len(squares), probe not in squares))

    def search(self, kind, slope):
        letters = self.after(500)
        odd = any(colour == INK or letter == "S" for colour, letter in letters)
        present = odd if kind == "feature" else [SKY, "T"] in letters
        self.page.clock.run_for(400 + slope[present] * len(letters))
        self.say(present)

    def table(self):
        return [row.split("\t") for row in self.frame.inner_text("#table").splitlines()[1:]]


@pytest.fixture
def start_task(browser):
    page, trouble = None, []

    def open_task(task, device):
        nonlocal page
        page = browser.new_page(**device)
        page.on("request", lambda request: trouble.append(request.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.clock.install(time=0)
        page.set_content(
            f'<meta name="viewport" content="width=device-width"><input>{task._repr_html_()}'
        )
        page.clock.pause_at(3600)
        return Subject(page, page.frames[1], "has_touch" in device)

    yield open_task
    page.close()
    assert trouble == []


def test_k_by_keyboard(start_task):
    subject = start_task(change_task(repeats=2), DESKTOP)
    subject.page.focus("input")
    subject.page.keyboard.press("Tab")
    subject.frame.wait_for_selector("#start:focus")  # the sandboxed frame gets the focus later
    subject.page.keyboard.press("Enter")
    for _ in range(4 + 12):
        subject.remember(lambda size, changed: changed or size == 8)
    assert subject.table() == [
        ["2", "2 of 2", "0 of 2", "2.0", "1.8"],
        ["5", "2 of 2", "0 of 2", "5.0", "2.9"],
        ["8", "2 of 2", "2 of 2", "0.0", "3.0"],
    ]
    assert "about 2.5 squares" in subject.frame.inner_text("#finding")
    assert subject.frame.locator("#charts circle").count() == 3


def test_slopes_by_touch_on_a_phone(start_task):
    subject = start_task(search_task(repeats=1), PHONE)
    for kind, slope in {"feature": (10, 2), "conjunction": (60, 30)}.items():
        subject.press("start")
        assert subject.frame.evaluate(FITS)
        for _ in range(4 + 8):
            subject.search(kind, slope)
    assert [row[1] for row in subject.table()] == ["2.0", "10.0", "30.0", "60.0"]
    assert subject.frame.locator("#charts circle").count() == 16 and subject.frame.evaluate(FITS)


def test_guessing_in_one_search_is_not_hidden_by_the_other(start_task):
    subject = start_task(search_task(repeats=4), DESKTOP)
    subject.press("start")
    for _ in range(4 + 32):
        subject.search("feature", (10, 2))
    subject.press("start")
    for _ in range(4 + 32):
        subject.after(1000)
        subject.say(False)
    assert "answers in conjunction search were wrong" in subject.frame.inner_text("#finding")


def test_early_answers_and_pauses_lose_no_trial_and_guesses_are_called_guesses(start_task):
    subject = start_task(change_task(repeats=1), DESKTOP)
    subject.press("start")
    for _ in range(4):
        subject.remember(lambda size, changed: changed)
    for interrupt in (
        lambda: subject.page.keyboard.press("Escape"),
        lambda: subject.page.click("input"),
    ):
        subject.after(500)
        subject.page.keyboard.press("j")
        interrupt()
        assert subject.frame.wait_for_selector("#heading").inner_text() == "Paused"
        subject.after(10_000)
        subject.press("start")
        assert subject.frame.inner_text("#status") == "1 of 6"
    for _ in range(6):
        subject.remember(lambda size, changed: False)
    assert [row[1:4] for row in subject.table()] == [["0 of 1", "0 of 1", "0.0"]] * 3
    assert "guesses" in subject.frame.inner_text("#finding")
    subject.press("again")
    assert subject.frame.inner_text("#start") == "Start"
