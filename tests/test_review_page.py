"""The whole round of a review in Chromium: from the audit's page to the corrected dataset."""

import time

import numpy as np
import pandas
import pytest
from helpers import encoded, photo, put
from selenium.webdriver import ActionChains, Keys
from test_wrong_labels import clustered

import shardwright
from shardwright.auditing.report import Finding
from shardwright.checking.shards import Checker
from shardwright.dataset.stored import StoredDataset
from shardwright.views import audit_page

NAMES = ["cat", '</script><img src=x onerror="document.title=1">', "=1+1"]


@pytest.fixture
def audited(tmp_path, out):
    rows = [{"id": f'={n},"é"<b>', "path": f"{n}.jpg", "label": NAMES[n % 3]} for n in range(60)]
    for number in range(60):
        put(tmp_path / f"{number}.jpg", encoded(photo(number, (160, 120))))
    pandas.DataFrame(rows).to_parquet(source := tmp_path / "rows.parquet")
    shardwright.convert(source, out, id="id")
    truth = (np.arange(60) + (np.arange(60) < 4)) % 3  # The first four are mislabelled.
    table = pandas.DataFrame(
        {"id": [row["id"] for row in rows], "embedding": list(clustered(truth))}
    )
    table.to_parquet(tmp_path / "e.parquet")
    audit = shardwright.audit(out, embeddings=tmp_path / "e.parquet", report=tmp_path / "a.html")
    return source, audit


def look(browser, expression):
    return browser.execute_script(f"return {expression}")


def text(browser, name):
    return browser.find_element("id", name).text


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def labels(out):
    return shardwright.open(out).to_pandas().set_index("id")["label_name"].to_dict()


def test_from_the_page_to_the_dataset(audited, tmp_path, out, browser):
    source, audit = audited
    first, second, third, _ = (one for one in audit.findings if one.kind == "wrong_label")
    downloads = {"behavior": "allow", "downloadPath": str(tmp_path / "saved")}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    browser.get((tmp_path / "a.html").as_uri())
    assert first.ids[0] in text(browser, "about") and first.message in text(browser, "about")
    for label in (first.labels[0], first.suggested):
        assert f"Typical of {label}" in text(browser, "context")
    assert (
        look(browser, "[...document.querySelectorAll('#card img')].map(i => i.naturalWidth)")
        == [160] * 7
    )

    (other,) = {*NAMES} - {third.labels[0], third.suggested}
    press(browser, "s", "k", "u", "d", "l", "typo", Keys.ENTER)
    assert "There is no label" in text(browser, "problem")
    press(browser, *[Keys.BACKSPACE] * 4, other, Keys.ENTER, "k")
    browser.refresh()
    assert "4 decided" in text(browser, "progress") or "all decided" in text(browser, "progress")
    press(browser, "u", Keys.ARROW_LEFT)
    assert text(browser, "choice") == f"Relabelled as {other}"
    browser.find_element("id", "save").click()
    for _ in range(200):
        time.sleep(0 if (saved := tmp_path / "saved/review.csv").exists() else 0.05)
    assert browser.title == "out: audit report"
    assert look(browser, "performance.getEntriesByType('resource').length") == 0
    assert not any(line.startswith('"=') for line in saved.read_text().splitlines())

    wanted = labels(out) | {first.ids[0]: first.suggested, third.ids[0]: other}
    del wanted[second.ids[0]]
    assert shardwright.convert(source, out, id="id", review=saved).decoded == 0
    assert labels(out) == wanted


def test_a_second_tab_loses_no_choice(audited, tmp_path, browser):
    browser.get(address := (tmp_path / "a.html").as_uri())
    first = browser.current_window_handle
    browser.switch_to.new_window("tab")
    browser.get(address)
    second = browser.current_window_handle
    browser.switch_to.window(first)
    press(browser, "k", "d")
    browser.switch_to.window(second)
    for _ in range(100):
        time.sleep(0 if "2 decided" in text(browser, "progress") else 0.05)
    press(browser, Keys.ARROW_RIGHT)
    browser.close()
    browser.switch_to.window(first)
    browser.refresh()
    assert "2 decided" in text(browser, "progress")


def test_by_touch_at_a_phones_width(audited, tmp_path, browser):
    metrics = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        browser.get((tmp_path / "a.html").as_uri())
        assert look(browser, "document.documentElement.scrollWidth") <= 360
        box = look(browser, "document.getElementById('drop').getBoundingClientRect().toJSON()")
        assert box["height"] >= 44 and box["bottom"] <= 740
        point = {"x": box["x"] + 10, "y": box["y"] + 10}
        for kind, points in (("touchStart", [point]), ("touchEnd", [])):
            browser.execute_cdp_cmd(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": points}
            )
        for _ in range(100):
            time.sleep(0 if "1 decided" in text(browser, "progress") else 0.05)
        assert "1 decided" in text(browser, "progress")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_only_our_own_script_runs_and_the_page_reads_without_it(audited, tmp_path, browser):
    page = (tmp_path / "a.html").read_text().replace('"use strict";', '"use strict"; ')
    browser.get(put(tmp_path / "changed.html", page).as_uri())
    assert not browser.find_element("id", "review").is_displayed()
    assert audited[1].findings[0].message in text(browser, "wrong_label")
    assert look(browser, "document.querySelectorAll('#wrong_label img').length") == 4


def test_ten_thousand_findings_are_one_card_in_the_page(audited, tmp_path, out, browser):
    import msgspec

    audit, member = audited[1], audited[1].findings[0].members[0]
    members = (msgspec.structs.replace(member, id=f"{number}") for number in range(10_001))
    audit.findings = [Finding.about("blurry", [one], "soft") for one in members]
    audit.counts = {"blurry": 10_001}
    page = audit_page.render(str(out), audit, Checker.of(StoredDataset.of(str(out)), 1))
    browser.get(put(tmp_path / "many.html", page).as_uri())
    assert len(page) < 80e6
    press(browser, *"kd" * 10)
    assert text(browser, "progress") == "21 of 10,000, 20 decided"
    assert look(browser, "document.querySelectorAll('*').length") < 500
    assert "1 further image" in text(browser, "review")
