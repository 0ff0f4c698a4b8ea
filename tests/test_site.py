"""The site that `make site` built, served from a sub-path as GitHub Pages serves it."""

import math
import threading
import tomllib
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

pytestmark = pytest.mark.slow

LESSON = "nbs/ch3_sam/l02_step.html"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.undescribed = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.ids.add(found.get("id"))
        self.links += [found[name] for name in ("href", "src") if found.get(name)]
        if tag == "img" and not found.get("alt"):
            self.undescribed.append(found["src"][:80])


@pytest.fixture(scope="module")
def site(root):
    if not (root / "_docs/index.html").exists():
        pytest.skip("build the site first, with make site")
    return root / "_docs"


@pytest.fixture(scope="module")
def pages(site):
    return {path.resolve(): Page(path) for path in site.rglob("*.html")}


@pytest.fixture(scope="module")
def address(site, tmp_path_factory):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *ignored):
            pass

    (parent := tmp_path_factory.mktemp("pages")).joinpath("course").symlink_to(site)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/course/"
        server.shutdown()


@pytest.fixture
def tab(browser, address):
    """A tab that may reach only the site. Afterwards, nothing must have gone wrong in it."""
    page, trouble = browser.new_page(), []

    def refuse(route):
        trouble.append(f"{page.url} asks for {route.request.url}")
        route.abort()

    page.route(lambda url: not url.startswith(address), refuse)
    page.on("pageerror", lambda error: trouble.append(f"{page.url}: {error}"))
    page.on("console", lambda said: said.type == "error" and trouble.append(f"{page.url}: {said}"))
    yield page
    page.close()
    assert trouble == []


def test_every_link_and_anchor_leads_somewhere(site, pages):
    broken = []
    for path, page in pages.items():
        for link in map(urlsplit, page.links):
            if link.scheme or link.netloc:
                continue
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            anchored = not link.fragment or target in pages and link.fragment in pages[target].ids
            if not (target.exists() and target.is_relative_to(site.resolve()) and anchored):
                broken.append(f"{path.name}: {link.geturl()}")
    assert broken == []


def test_every_figure_has_alt_text(pages):
    assert {path.name: page.undescribed for path, page in pages.items() if page.undescribed} == {}


def test_every_lesson_and_manual_page_works_on_a_phone(site, tab, address):
    tab.set_viewport_size({"width": 360, "height": 740})
    paths = [
        *site.glob("nbs/*.html"),
        *site.glob("nbs/ch*/l[0-9]*.html"),
        *site.glob("docs/*.html"),
    ]
    faults = {}
    for path in sorted(paths):
        tab.goto(address + path.relative_to(site).as_posix())
        found = {
            "scrolls sideways": tab.evaluate("document.documentElement.scrollWidth > innerWidth"),
            "raw equations": tab.locator(".math:not(:has(.katex)), .katex-error").count(),
        }
        faults |= {(path.name, fault): how for fault, how in found.items() if how}
    assert len(paths) > 50 and faults == {}


def test_the_front_door_search_and_next_lead_to_lessons(tab, address):
    tab.goto(address)
    tab.wait_for_url("**/nbs/index.html")
    tab.click(".nav-page-next a")
    tab.wait_for_url("**/l00_bottlenecks.html")
    tab.fill(".aa-Input", "gradient cache")
    tab.locator(".aa-Item a[href*='l10_scale']").first.click()
    tab.wait_for_url("**/l10_scale.html*")


def test_every_slider_and_menu_changes_its_picture(root, site, tab, address):
    books = tomllib.loads((root / "tools/flipbooks.toml").read_text("utf-8"))
    for name, book in books.items():
        sizes = [len(control["values"]) for control in book.values() if isinstance(control, dict)]
        assert len([*site.glob(f"assets/flipbooks/{name}/*.png")]) == math.prod(sizes)
        tab.goto(f"{address}nbs/{book['lesson']}.html")
        picture = tab.locator(".flipbook img")
        controls = tab.locator(".flipbook :is(input, select)").all()
        assert len(controls) == len(sizes)
        for control in controls:
            before = picture.screenshot()
            control.press("End" if control.input_value() == "0" else "Home")
            picture.evaluate("picture => picture.decode()")
            assert picture.screenshot() != before, name
            tab.reload()


def test_code_can_be_copied_and_the_notebook_downloaded(root, tab, address):
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.goto(address + LESSON)
    tab.locator(".code-copy-button:visible").first.click()
    assert tab.evaluate("navigator.clipboard.readText()").startswith("def gradient(")
    with tab.expect_download() as download:
        tab.click("text=Download this notebook")
    assert download.value.path().read_bytes() == (root / LESSON).with_suffix(".ipynb").read_bytes()
