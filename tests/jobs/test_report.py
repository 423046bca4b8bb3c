"""The report, in a real browser."""

import csv
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import EXACT, example, texts_and_labels
from transprompt import Task
from transprompt.pipeline import Run

HOSTILE = "</td><script>document.title = 'run'</script><img src=x> $a^$ 好"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--no-proxy-server"])
        yield browser.new_page(offline=True, viewport={"width": 390, "height": 800})
        browser.close()


def test_a_runs_page_shows_its_figures_offline_and_keeps_text_as_text(run, page, tmp_path):
    (tmp_path / "odd").mkdir()
    for split in ("train", "test"):
        rows = [
            (text, HOSTILE if label == "positive" else label)
            for text, label in zip(*texts_and_labels("hotels", split), strict=True)
        ]
        # One text under both labels, so that there is a mistake to show.
        rows = [(HOSTILE, HOSTILE), (HOSTILE, "negative")] if split == "test" else rows
        with (tmp_path / f"odd/{split}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    out = tmp_path / "out"
    report = Run(str(out), EXACT, rates=[1e-5, 1e-4]).fit(
        [example("films"), example("gadgets")], [Task.read(tmp_path / "odd")]
    )
    assert str(out / "report.html") in run("report", out).out

    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: faults.append(message.text))
    page.goto((out / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [(out / "report.html").as_uri()] and not faults
    assert page.title() == "TransPrompt: out" and page.locator("script").count() == 0
    assert page.locator("h2").all_inner_texts() == ["Summary", "The meta-learner", "films", "gadgets", "odd"]
    assert f"{100 * report['films']['test']['accuracy']:.1f}" in page.locator("tr", has_text="films").first.inner_text()
    assert page.get_by_text("(chosen)").count() == 3
    mistakes = page.locator("figure", has_text="most confident mistakes").last
    assert mistakes.locator("td").first.inner_text() == HOSTILE
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 7 and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_folder_with_no_run_is_refused(refusal, tmp_path):
    assert "holds no run and no ledger" in refusal("report", tmp_path)
    assert "neither" in refusal("report", tmp_path, "--out", tmp_path / "data.csv")
    assert not list(tmp_path.iterdir())
