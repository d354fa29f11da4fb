"""Whether charts hang together: the links that they keep, and those that are impossible or break a formula."""

from collections import defaultdict
from typing import Any

import polars as pl

from cem.evaluation.links import diagnosis_auroc, score_links
from cem.evaluation.rules import Rule, find_rules
from cem.evaluation.scores import Measures
from cem.evaluation.summary import Layout, Summary
from tokenizer.terminology.violations import violations

_WORST = 8
_ENOUGH_PATIENTS = 50


class Coherence:
    """Judges links by the held-out patients, and what cannot be by the training ones and by textbook facts."""

    def __init__(self, *, held_out: pl.DataFrame, training: pl.DataFrame) -> None:
        self._layout = Layout(held_out, _ENOUGH_PATIENTS)
        self._tested, self._trained = (Summary(events, self._layout) for events in (held_out, training))
        self._rules = find_rules(self._trained, self._layout)
        self._real_faults, self._real_shares = _faults(held_out, self._tested, self._rules)

    def real(self) -> Measures:
        """The best there can be. No real patient is measured against what was found in their own half."""
        return self._links(self._trained)[0] | self._real_faults

    def score(self, events: pl.DataFrame) -> dict[str, Any]:
        """A cohort's measures under `synthetic`, the links that it is furthest from, and its commonest faults."""
        cohort = Summary(events, self._layout)
        (links, worst_links), (faults, shares) = self._links(cohort), _faults(events, cohort, self._rules)
        broken, examples = sorted(shares, key=lambda fact: (-shares[fact], fact)), defaultdict(list)
        for link in worst_links:
            words = "{} and {} have a link of {synthetic:.2f}, really {real:.2f}".format(*link["between"], **link)
            examples[f"strong_{link['kind']}_kept"].append(words)
        measured_by = {r.name: "broken_formula_share" if r.is_formula else "impossible_share" for r in self._rules}
        for fact in broken[:_WORST]:
            really = self._real_shares.get(fact, 0)
            words = f"{fact}: broken in {shares[fact]:.1%} of charts, really {really:.1%}"
            examples[measured_by.get(fact, "broken_fact_share")].append(words)
        return {
            "examples": examples,
            "synthetic": links | faults,
            "worst_links": worst_links,
            "worst_facts": [
                {"fact": fact, "synthetic": shares[fact], "real": self._real_shares.get(fact, 0.0)}
                for fact in broken[:_WORST]
            ],
        }

    def _links(self, cohort: Summary) -> tuple[Measures, list[dict[str, Any]]]:
        measures, worst = score_links(self._layout, self._tested, cohort)
        return measures | {"diagnosis_auroc": diagnosis_auroc(self._layout, train=cohort, test=self._tested)}, worst


def _faults(events: pl.DataFrame, cohort: Summary, rules: list[Rule]) -> tuple[Measures, dict[str, float]]:
    """The share of charts with each kind of fault, and with each fault."""
    breakers: defaultdict[str, set[int]] = defaultdict(set)
    for rule in rules:
        breakers[rule.name].update(rule.breakers(cohort).tolist())

    def share(is_formula: bool) -> float:
        return (
            len({row for rule in rules if rule.is_formula == is_formula for row in breakers[rule.name]}) / cohort.size
        )

    textbook = violations(events)
    measures: Measures = {
        "impossible_share": share(False),
        "broken_formula_share": share(True) if any(rule.is_formula for rule in rules) else None,
        "broken_fact_share": textbook["subject_id"].n_unique() / cohort.size,
    }
    counts = {name: len(rows) for name, rows in breakers.items()} | dict(textbook["fact"].value_counts().iter_rows())
    return measures, {name: count / cohort.size for name, count in counts.items() if count}
