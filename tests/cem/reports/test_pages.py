import json
import re
from datetime import UTC, datetime

import polars as pl

import cem
from cem.model.folder import read_model
from cem.pipeline import evaluate
from cem.reports.audit import audit_report
from cem.reports.datasheet import datasheet
from privacy_audit.check import Check
from privacy_audit.model_audit import Findings

MARKUP = '<script src="//x.example/a.js">alert(1)</script>'


def assert_only_text(page):
    assert "&lt;script" in page and "<script" not in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_text_stays_text_in_the_audit_and_the_datasheet(run):
    model = read_model(run / "model")[0]
    claim = model.claim.model_copy(
        update={"mechanisms": (model.claim.mechanisms[0].model_copy(update={"name": MARKUP}),)}
    )
    assert_only_text(datasheet(claim, model.vocabulary, patients=1, seed=1, now=datetime.now(UTC)))
    page = audit_report(Findings([Check("phi", False, MARKUP)]), model.claim, lambda _: "do this")
    assert_only_text(page)
    assert "Privacy audit: refused" in page and "do this" in page


def test_text_stays_text_in_the_evaluation(run_copy, monkeypatch):
    sampled = evaluate.sampled_events
    monkeypatch.setattr(
        evaluate,
        "sampled_events",
        lambda *given: sampled(*given).with_columns(qualifier=pl.lit(MARKUP), qualifier_display=None),
    )
    assert_only_text(cem.evaluate(run=run_copy).report.read_text())


def test_the_datasheet_has_the_ledger_and_no_result_of_a_check(cohort, run):
    page = (cohort / "datasheet.html").read_text()
    assert all(step["name"] in page for step in json.loads((cohort / "privacy.json").read_bytes())["mechanisms"])
    findings = json.loads((run / "private" / "audit.json").read_bytes())
    assert not [check for check in findings["checks"] if check["detail"] in page]
