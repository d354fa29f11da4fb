import shutil

import pytest
from mocks import loopback
from playwright.sync_api import sync_playwright

from cem.model import shipped
from cem.model.folder import read_model
from cem.pipeline.order import Order
from cem.reports.datasheet import datasheet


def page(**options):
    model = read_model(shipped.FOLDER / "icu")[0]
    parts = dict.fromkeys(options.pop("parts", ()), model.claim)
    return datasheet(model.claim, model.vocabulary, Order(1), parts=parts, **options)


def test_the_source_is_public_or_the_operators_and_never_both():
    for text, is_public in ((page(name="icu"), True), (page(), False)):
        assert ("from public data" in text, "from the operator" in text) == (is_public, not is_public)
        assert "private extract" not in text


def test_it_names_only_what_the_cohort_has():
    plain, joined = page(), page(parts=["labs"], public_facts=True)
    for words in ("Joined by assumption", "parts/labs/privacy.json", "table of public facts"):
        assert words in joined and words not in plain
    assert "<code>stays</code>" not in joined


@loopback
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_it_fits_a_phone():
    with sync_playwright() as driver, driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
        opened = browser.new_page(viewport={"width": 360, "height": 740})
        opened.set_content(page(name="hospital", parts=shipped.PARTS, conditions=["X" * 80]))
        assert opened.evaluate("document.documentElement.scrollWidth") == 360
