"""The report in headless Chromium, opened from a folder that has moved."""

import shutil
from urllib.parse import urldefrag

import pytest
lazy from playwright.sync_api import sync_playwright

from tests.filled import filled, with_awkward_names, with_troubles

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
LOOK = """() => ({
    links: [...document.links].map(link => link.href),
    ids: [...document.querySelectorAll('[id]')].map(element => element.id),
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    scripts: document.scripts.length,
})"""
CUT_OFF = """[...document.querySelectorAll('.results')].filter(t => t.offsetWidth > t.parentNode.clientWidth).length"""
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def test_every_page_of_every_kind_opens_offline_and_fits(workspace, cli, tmp_path):
    with_troubles(workspace)
    with_awkward_names(workspace)
    filled(workspace, "ssrl/fig10", profile="quick")
    assert cli("report", "--export", "out").code == 0
    moved = workspace.reports.rename(tmp_path / "möved here")
    shutil.rmtree(workspace.root)

    problems = []
    ids = {}  # by each page's address
    targets = set()

    def note_if_online(request):
        if not request.url.startswith(("file:", "data:")):
            problems.append(request.url)

    pending = [(moved / "index.html").as_uri(), (tmp_path / "out/report.html").as_uri()]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("requestfailed", lambda request: problems.append(request.url))
        page.on("request", note_if_online)
        while pending:
            address = pending.pop()
            if address in ids:
                continue
            page.goto(address)
            seen = page.evaluate(LOOK)
            assert seen["broken"] == 0, address
            assert seen["scripts"] == 0, address
            for width in (390, 1280):
                page.set_viewport_size({"width": width, "height": 900})
                assert page.evaluate(OVERFLOW) == 0, (address, width)
            assert page.evaluate(CUT_OFF) == 0, address
            ids[address] = {"", *seen["ids"]}
            targets |= {urldefrag(link) for link in seen["links"] if link.startswith("file:")}
            pending += [target.url for target in targets if target.url not in ids]
        page.goto(next(moved.glob("paper-*-ssrl-table3.html")).as_uri())
        assert page.evaluate("document.querySelector('.claims').getBoundingClientRect().bottom") < 800  # a laptop
        page.locator("td button[popovertarget]").first.click()
        assert "Tolerance" in page.locator(".evidence:visible").inner_text()
    assert problems == []
    assert [target for target in targets if target.fragment not in ids[target.url]] == []
    assert len(ids) == len(list(moved.glob("*.html"))) + 1
