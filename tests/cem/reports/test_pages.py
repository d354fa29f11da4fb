import html
import json
import re

import numpy as np
import polars as pl
import pytest
from builders import write_meds
from scipy.optimize import linprog

import cem
from cem.model.folder import read_model
from cem.pipeline import evaluate
from cem.pipeline.order import Order
from cem.reports.audit import AuditedRun, audit_report
from cem.reports.datasheet import datasheet
from cem.reports.disclosure import best_accuracy, most_found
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
    assert_only_text(datasheet(claim, model.vocabulary, Order(1)))
    about = AuditedRun(run, MARKUP, "0", None)
    page = audit_report(
        Findings([Check("phi", False, MARKUP)]), model.claim, model.vocabulary, about, lambda _: "do this"
    )
    assert_only_text(page)
    assert "Privacy audit: refused" in page and "do this" in page and "Signature" not in page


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


def test_both_pages_have_every_string_of_the_vocabulary(cohort, run):
    tokens = json.loads((cohort / "vocabulary.json").read_bytes())["tokens"]
    strings = {text for token in tokens for name, text in token.items() if isinstance(text, str) and name != "kind"}
    for page in (cohort / "datasheet.html", run / "private" / "audit.html"):
        shown = html.unescape(page.read_text())
        assert len(strings) > 10 and not [text for text in strings if text not in shown]


def test_the_operator_and_the_total_stay_on_the_private_page(tmp_path):
    extract = write_meds(tmp_path / "meds", [(subject, subject, "X", None) for subject in range(50)])
    stated = (
        'source = "Ward <7>"\npurpose = "Agent tests"\noperator = "The data office"\nmax_events = 2000\nwidth = 16\n'
    )
    (tmp_path / "stated.toml").write_text(stated)
    first, second = (cem.train(extract, run=tmp_path / name, config=tmp_path / "stated.toml").path for name in "ab")
    assert "no other run" in (first / "private" / "audit.html").read_text() and cem.audit(run=first).passed
    private = ("The data office", "epsilon 8, delta 2e-06", "All runs together", "Signature")
    public = ("Ward &lt;7&gt;", "Agent tests", "54.6%")
    for run in (first, second):
        assert all(text in (run / "private" / "audit.html").read_text() for text in private + public)
    cohort = cem.sample(1, run=second, out=tmp_path / "cohort").path
    assert all(text in (cohort / "datasheet.html").read_text() for text in public)
    shared = [file.read_bytes() for folder in (cohort, second / "model") for file in folder.glob("*.*")]
    assert not [text for text in private for content in shared if text.encode() in content]


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-3), (4, 1e-6), (8, 2e-6)])
def test_the_limits_are_those_of_the_best_test_that_the_guarantee_allows(epsilon, delta):
    ratio = np.exp(epsilon)
    guarantee = {"A_ub": [[1, -ratio], [ratio, -1]], "b_ub": [delta, ratio - 1 + delta]}  # on found and false alarms
    for alarms in (0.001, 0.01):
        best = linprog([-1, 0], **guarantee, bounds=[(0, 1), (alarms, alarms)])
        assert most_found(alarms, epsilon, delta) == pytest.approx(-best.fun)
    assert best_accuracy(epsilon, delta) == pytest.approx((1 - linprog([-1, 1], **guarantee, bounds=(0, 1)).fun) / 2)
