"""The live page, in Chromium."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.over_http.servers import TOKEN, free_port, plant, records, serving
from tests.service.programs import append, lines, write_csv

pytestmark = pytest.mark.slow
ROWS = plant(2400)
ROWS[1000:1100, 1] += 3
ROWS[2000:, 2] -= 3
MARKUP = "<img src=x onerror=alert(1)>$x$&amp;"
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP pca.test 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@contextmanager
def opened(browser, url, width=1150, **context):
    """Fails if the page has an error, runs a name's script, or asks anyone else for anything."""
    page, faults = browser.new_page(viewport={"width": width, "height": 800}, **context), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
    page.on("request", lambda asked: url.rstrip("/") not in asked.url and faults.append(asked.url))
    try:
        page.goto(url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not faults
    finally:
        page.close()


def expect_pictures(page, *names):
    for name in names:
        expect(image := page.locator(f"#{name} img")).to_be_visible()
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300


@pytest.mark.parametrize("width", [1150, 360])
def test_a_monitor_updates_itself_and_its_names_stay_text(browser, tmp_path, width):
    path = write_csv(tmp_path / "a.csv", ROWS[:1500], f"a,{MARKUP},c,{'d' * 300}")
    with (
        serving("monitor", path, "--follow", "--emit", "episodes") as client,
        opened(browser, f"http://127.0.0.1:{client.port}/", width) as page,
    ):
        expect(page.locator("#figures")).to_contain_text("Rows1,500")
        expect(page.locator("#state")).to_have_text("running")
        expect(page.locator("summary")).to_contain_text(f"{MARKUP} rose from")
        expect_pictures(page, "chart", "scree", "loadings")
        expect(explanation := page.get_by_text("Episode 1. Rows 1,000 to")).to_be_hidden()
        page.locator("summary").click()
        expect(explanation).to_be_visible()
        chart = page.locator("#chart img").get_attribute("src")

        append(path, lines(ROWS[1500:]))
        expect(page.locator("#state")).to_have_text("in alarm")
        expect(page.locator("summary").first).to_contain_text("and going onc fell from")
        expect(explanation).to_be_visible()
        expect(page.locator("#chart img")).not_to_have_attribute("src", chart)
        assert page.locator("img").count() == 3
        assert b"&lt;img src=x" in client.get("/chart.svg").body

        client.process.kill()
        expect(page.locator("#state")).to_have_text("no answer")


def test_a_fleet_has_its_worst_key_first_behind_a_token(browser, tmp_path):
    streams = {"7": plant(2400, 1), f"{MARKUP} #?/": ROWS, "3": plant(2400, 2)}
    sent = zip(*(records(rows, pump=key) for key, rows in streams.items()), strict=True)
    (path := tmp_path / "a.jsonl").write_text(
        "".join(f"{json.dumps(r)}\n" for t in sent for r in t)
    )
    call = ["monitor", path, "--follow", "--by", "pump", "--emit", "episodes"]
    login = {"http_credentials": {"username": "", "password": TOKEN}}
    with (
        serving(*call, "--http-name", "pca.test") as client,
        opened(browser, f"http://pca.test:{client.port}/", 360, **login) as page,
    ):
        expect(first := page.locator("#keys tr").first).to_contain_text("now: c fell from")
        expect(page.locator("#keys tr")).to_have_count(3)
        expect(first.locator("a")).to_have_text(f"{MARKUP} #?/")
        first.locator("a").click()
        expect(page.locator("#keys tr")).to_have_count(1)
        expect(page.locator("summary")).to_have_count(2)
        expect_pictures(page, "scree", "loadings")
        page.get_by_text("all keys").click()
        expect(page.locator("#keys tr")).to_have_count(3)


def test_the_bundled_stream_shows_its_faults(browser):
    command = [sys.executable, "-m", "scripts.live", str(free_port())]
    root, streams = Path(__file__).parents[2], {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL, **streams) as live:
        try:
            url = next(m[0] for line in live.stderr if (m := re.search(r"http://\S+", line)))
            with opened(browser, url) as page:
                expect(page.locator("summary").last).to_contain_text("swung widely")
                expect_pictures(page, "chart", "scree", "loadings")
        finally:
            live.send_signal(signal.SIGINT)
        assert "Traceback" not in live.stderr.read()
