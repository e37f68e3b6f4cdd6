"""The HTML page, in a browser."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from offpath_bench.matrix.results.merge import merge
from offpath_bench.report.write import write_report
from offpath_leaderboard.claims import CLAIMS
from tests.bench.report.made_up import results_folder
from tests.bench.support import grid, planned, wait_until

NAME = """=1+1 </title></script><img src=x onerror="document.title='run'"> $\\frac$ {{ 7*7 }} &amp;"""
RETURNS = {
    "pcl": 9,
    "a2c": 1000,
    "dqn": -20,
    "unified_pcl": {"status": "failed", "final_return": None, "reason": NAME},
}
PUBLISHED = Path(__file__).parents[3] / "leaderboard"
PHONE = 390
QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
)


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not binary or not driver:
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*QUIET.split(), "disable-sync", "disable-dev-shm-usage", *["no-sandbox"] * as_root]:
        options.add_argument(f"--{flag}")
    with Chrome(options, ChromeService(driver)) as browser:
        yield browser


def opened(browser, page, width=1200):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width == PHONE}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get("about:blank")
    browser.get(page.as_uri())
    return browser.find_element(By.ID, "leaderboard")


def texts(within, selector):
    return [each.text for each in within.find_elements(By.CSS_SELECTOR, selector)]


def is_in_sight(element):
    """Its middle is on the screen, and nothing lies over it."""
    script = """const box = arguments[0].getBoundingClientRect();
        const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
        return arguments[0].contains(top)"""
    return element.parent.execute_script(script, element)


def test_the_page_stands_alone_sorts_filters_and_shows_names_as_text(tmp_path, browser):
    runs = planned(grid(" ".join(RETURNS), "Copy", "online"), name=NAME, seeds=[0, 1])
    out = tmp_path / "out"
    write_report(merge([results_folder(tmp_path / "in", runs, lambda run: RETURNS[run.cell.algorithm])]), out)
    board = opened(browser, shutil.copy(out / "report.html", tmp_path / "alone.html"))

    def shown():
        return texts(board, "tbody tr:not([hidden]) th")

    assert browser.title == f"Offpath: {NAME}"
    assert len(browser.find_elements(By.CSS_SELECTOR, "figure svg")) == 2
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert "2 of 8 runs are missing" in browser.find_element(By.CLASS_NAME, "caveat").text
    assert NAME in texts(board, ".constants strong")
    assert {"matrix", "task", "updates"}.isdisjoint(texts(board, "thead th"))

    heading = board.find_element(By.XPATH, ".//button[text()='return mean']")
    heading.click()
    assert shown() == ["dqn", "pcl", "a2c", "unified_pcl"]
    heading.click()
    assert shown() == ["a2c", "pcl", "dqn", "unified_pcl"]
    board.find_element(By.TAG_NAME, "input").send_keys("copy PCL")
    assert shown() == ["pcl", "unified_pcl"]
    Select(board.find_element(By.NAME, "algorithm")).select_by_visible_text("pcl")
    assert shown() == ["pcl"]
    assert board.find_element(By.TAG_NAME, "output").text == "1 of 4 rows"
    assert browser.get_log("browser") == []

    for table in ("runs", "leaderboard", "plan", "aggregates", "pairs", "missing"):
        assert set(pd.read_csv(out / f"{table}.csv")["matrix"]) == {f"'{NAME}"}


def test_the_published_page_has_the_verdicts_the_caveats_and_every_term(browser):
    board = opened(browser, PUBLISHED / "report.html")
    readme = (PUBLISHED / "README.md").read_text("utf-8")
    verdicts = texts(browser, ".claim strong")
    for claim, verdict in zip(CLAIMS, verdicts, strict=True):
        assert f"| {claim.statement} | {verdict.lower()}" in readme.replace("**", "")
    caveats = " ".join(texts(browser, "#caveats + ul strong"))
    for words in ("budget is small", "Offpath's own", "Hopper's expert was picked"):
        assert words in caveats

    board.find_element(By.TAG_NAME, "summary").click()
    assert set(texts(board, "thead th")) <= set(texts(board, "dt"))
    cells = pd.read_csv(PUBLISHED / "leaderboard.csv")
    assert {*cells["regime"], *cells["algorithm"]} == set(texts(browser, ".glossary dt"))


def test_a_row_leads_to_its_own_curve_beside_a_legend(browser):
    board = opened(browser, PUBLISHED / "report.html", PHONE)
    board.find_element(By.TAG_NAME, "input").send_keys("walker2d-v5, imperfect vae_bc")
    board.find_element(By.CSS_SELECTOR, "tr:not([hidden]) a").click()
    panel = browser.find_element(By.CSS_SELECTOR, "figure:has(:target)")
    wait_until(lambda: panel.find_elements(By.CLASS_NAME, "faded"), seconds=10)

    assert texts(panel, "figcaption") == ["Walker2d-v5, imperfect"]
    cells = pd.read_csv(PUBLISHED / "leaderboard.csv", dtype=str)
    own = cells.query("task == 'Walker2d-v5' and regime == 'imperfect' and algorithm == 'vae_bc'")["cell_id"]
    lines = panel.find_elements(By.CSS_SELECTOR, "[data-cell]:not(.faded)")
    assert {each.get_attribute("data-cell") for each in lines} == set(own)
    (label,) = (each for each in panel.find_elements(By.TAG_NAME, "text") if each.text == "vae_bc")
    assert is_in_sight(label)


def test_a_phone_shows_names_beside_figures_and_legible_panels(browser):
    board = opened(browser, PUBLISHED / "report.html", PHONE)
    assert browser.execute_script("return document.documentElement.scrollWidth") == PHONE
    heights = "return [...document.querySelectorAll('svg text')].map(each => each.getBoundingClientRect())"
    assert min(each["height"] for each in browser.execute_script(heights) if each["width"] > 12) >= 10

    scrolled = board.find_element(By.CLASS_NAME, "scroll")
    browser.execute_script("arguments[0].scrollIntoView()", scrolled)
    name, score = (scrolled.find_element(By.CSS_SELECTOR, each) for each in ("tbody th", "[data-number]"))
    assert is_in_sight(score)
    for table in (scrolled, browser.find_element(By.CLASS_NAME, "grid")):
        browser.execute_script("arguments[0].scrollIntoView(); arguments[0].scrollLeft = 9999", table)
        assert is_in_sight(table.find_element(By.CSS_SELECTOR, "tbody th"))
    place = browser.execute_script("return getComputedStyle(arguments[0], '::after').content", name)
    assert place == '"Copy, online"'


@pytest.mark.parametrize(
    "action",
    ["querySelector('th button').click()", "querySelector('.listing').dispatchEvent(new Event('input'))"],
)
def test_sorting_or_filtering_a_scrolled_table_returns_to_its_top(browser, action):
    board = opened(browser, PUBLISHED / "report.html")
    scrolled = board.find_element(By.CLASS_NAME, "scroll")
    browser.execute_script("arguments[0].scrollIntoView(); arguments[0].scrollTop = 900", scrolled)
    assert scrolled.get_property("scrollTop") == 900
    browser.execute_script(f"arguments[0].{action}", board)
    assert scrolled.get_property("scrollTop") == 0


def test_a_click_in_a_legend_highlights_that_line(browser):
    opened(browser, PUBLISHED / "report.html")
    panel = browser.find_element(By.CSS_SELECTOR, "#values ~ .panels figure")
    next(each for each in panel.find_elements(By.TAG_NAME, "text") if each.text == "ddpg").click()
    wait_until(lambda: panel.find_elements(By.CLASS_NAME, "faded"), seconds=10)
    assert texts(panel, "[data-cell]:not(.faded) text") == ["ddpg"]


def test_every_table_is_whole_on_paper(browser):
    landscape_a4 = 1040
    opened(browser, PUBLISHED / "report.html", landscape_a4)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    cut = browser.execute_script("""return [...document.querySelectorAll(".scroll")].filter(
        (each) => each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight)""")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert cut == []
