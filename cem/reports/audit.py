"""The page that a privacy officer signs, with the model audit's findings as an annex. It is private."""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes

from cem.folders.spending import Spending
from cem.reports.disclosure import released_codes
from cem.reports.plots import BLUE, GREY, ORANGE, diagonal, plot
from cem.reports.render import render
from privacy_audit.attacks import Distances, Membership
from privacy_audit.check import Check
from privacy_audit.claim import Claim
from privacy_audit.guessing import Game
from privacy_audit.model_audit import Findings
from tokenizer.timelines.vocabulary import Vocabulary


class AuditedRun(NamedTuple):
    """`spending` is None where its record cannot be read."""

    path: Path
    operator: str | None
    weights_hash: str
    spending: Spending | None


def audit_report(
    findings: Findings, claim: Claim, vocabulary: Vocabulary, run: AuditedRun, remedy_for: Callable[[Check], str]
) -> str:
    plots = {}
    if games := [game for game in findings.games if game.binding]:
        plots["bounds"] = plot(partial(_bounds, games, claim), x="Lower bound on epsilon", size=(7, 2.8))
    if findings.membership:
        x = "Held-out patients accused"
        plots["membership"] = plot(partial(_membership, findings.membership), x=x, y="Training patients found")
    if findings.distances and findings.distances.training and findings.distances.held_out:
        x = "Events that differ from the nearest sample"
        plots["copies"] = plot(partial(_distances, findings.distances), x=x, y="Patients this close")
    failures = [(check, remedy_for(check)) for check in findings.checks if not check.passed]
    return render(
        "audit.html",
        findings=findings,
        claim=claim,
        codes=released_codes(vocabulary),
        run=run,
        spending=run.spending,
        today=date.today(),
        plots=plots,
        failures=failures,
    )


def _bounds(games: list[Game], claim: Claim, axes: Axes) -> None:
    names = [game.name for game in games]
    axes.barh(names, [game.reach for game in games], color="#dfe3e8", label="the most it could show")
    axes.bar_label(axes.barh(names, [game.bound for game in games], color=BLUE, label="shown"), fmt="%.2f", padding=3)
    if claim.epsilon is not None:
        axes.axvline(claim.epsilon, color=ORANGE, label="claimed")
    axes.set_xlim(0, 1.6 * max(claim.epsilon or 0, 1, *(game.reach for game in games)))
    axes.invert_yaxis()


def _membership(membership: Membership, axes: Axes) -> None:
    axes.plot(*zip(*membership.curve, strict=True), color=BLUE, label="the attack")
    diagonal(axes, "guessing")


def _distances(distances: Distances, axes: Axes) -> None:
    axes.ecdf(distances.training, color=BLUE, label="training")
    axes.ecdf(distances.held_out, color=GREY, linestyle="--", label="held out")
