"""The HTML page, in a browser."""

import os
import shutil

import pandas as pd
import pytest
from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from offpath_bench.matrix.results.merge import merge
from offpath_bench.report.write import write_report
from tests.bench.report.made_up import results_folder
from tests.bench.support import grid, planned

NAME = """=1+1 </title></script><img src=x onerror="document.title='run'"> $\\frac$ {{ 7*7 }} &amp;"""
RETURNS = {
    "pcl": 9,
    "a2c": 1000,
    "dqn": -20,
    "unified_pcl": {"status": "failed", "final_return": None, "reason": NAME},
}
QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
)


@pytest.fixture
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


def test_the_page_stands_alone_sorts_filters_and_shows_names_as_text(tmp_path, browser):
    runs = planned(grid(" ".join(RETURNS), "Copy", "online"), name=NAME, seeds=[0, 1])
    out = tmp_path / "out"
    write_report(merge([results_folder(tmp_path / "in", runs, lambda run: RETURNS[run.cell.algorithm])]), out)
    browser.get(shutil.copy(out / "report.html", tmp_path / "alone.html").as_uri())
    board = browser.find_element(By.ID, "leaderboard")

    def shown(column=4):
        return [
            each.text
            for each in board.find_elements(By.CSS_SELECTOR, f"tr:not([hidden]) td:nth-child({column})")
        ]

    assert browser.title == f"Offpath: {NAME}" and shown(1) == [NAME] * 4
    assert (
        browser.execute_script("return [...document.images].map(each => each.naturalWidth > 0)") == [True] * 2
    )
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert "2 of 8 runs are missing" in browser.find_element(By.CLASS_NAME, "caveat").text

    heading = board.find_element(By.XPATH, ".//button[text()='return mean']")
    heading.click()
    assert shown() == ["dqn", "pcl", "a2c", "unified_pcl"]
    heading.click()
    assert shown() == ["a2c", "pcl", "dqn", "unified_pcl"]
    board.find_element(By.TAG_NAME, "input").send_keys("copy PCL")
    assert shown() == ["pcl", "unified_pcl"]
    Select(board.find_element(By.NAME, "algorithm")).select_by_visible_text("pcl")
    assert shown() == ["pcl"] and board.find_element(By.TAG_NAME, "output").text == "1 of 4 rows"
    assert browser.get_log("browser") == []

    for table in ("runs", "leaderboard", "plan", "aggregates", "pairs", "missing"):
        assert set(pd.read_csv(out / f"{table}.csv")["matrix"]) == {f"'{NAME}"}
