"""What the sampler expects against what training does, at every event of some records."""

import numpy as np
import polars as pl
import pytest
import torch
from references import DEVICES, random_network

from cem.model.format1 import features
from cem.model.format1.batches import rows_of
from cem.model.format1.drafts import Drafts
from cem.model.format1.loss import predict
from cem.model.format1.network import FORBIDDEN, at_this_instant, first_to_occur
from cem.model.windows import Batcher
from tokenizer.extract.events import ENCOUNTER_KINDS, of_kind
from tokenizer.timelines.codec import encode, normal_scores


def in_training(network, charts):
    """By the row that is predicted."""
    batcher, expected = Batcher(charts, network), {}
    [windows] = batcher.all_windows(positions=10**6)
    batch, rows = batcher.collate(windows), rows_of(charts, windows, network.shape)
    found = predict(network, batch)
    for window, place in batch.weight.nonzero().tolist():
        own = {"now": found.now[window, place], "value": torch.stack(found.value)[:, window, place]}
        for pick in ((batch.picked[window] == place) & (batch.then.gap[window] > 0)).nonzero()[:, 0]:
            own |= {"gap": found.gap[window, pick], "then": found.then[window, pick]}
        expected[int(rows[window, place]) + 1] = own
    return expected


def in_sampling(network, charts):
    drafts, grammar, found, step = Drafts(network, charts), network.featurizer.grammar, {}, 0
    while len(drafts.patient):
        drafts.read()
        row = charts.offsets[drafts.patient] + (step := step + 1)
        options = torch.from_numpy(grammar.options(drafts.moment.token, drafts.moment.opened))
        now = at_this_instant(drafts.code_odds(slice(None)).cpu(), options)
        later = np.flatnonzero(charts.gaps()[row])
        gap = drafts.gap_logits(later).cpu()
        drafts.gap, drafts.elapsed = charts.gaps()[row], charts.elapsed[row]
        then = first_to_occur(drafts.code_odds(later).cpu())[:, :-1]
        value = torch.stack(drafts.value(charts.token[row]), 1).cpu()
        found |= {int(own): {"now": now[at], "value": value[at]} for at, own in enumerate(row)}
        for at, own in enumerate(row[later]):
            found[own] |= {"gap": gap[at], "then": then[at]}
        drafts.add(charts.token[row], normal_scores(charts.quantile[row]))
        drafts.drop(charts.token[row] == grammar.end)
    return found


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("tracked", "context", "width"), [(128, 8, 16), (6, 20, 32)])
@torch.inference_mode()
def test_sampling_predicts_what_training_does(vocabulary, events, monkeypatch, tracked, context, width, device):
    monkeypatch.setattr(features, "_TRACKED_TOKENS", tracked)
    network = random_network(vocabulary, context=context, width=width, spread=0.1)
    network.code_shift.normal_()
    # Half of the patients have no encounter, and so no time of admission.
    events = events.filter(~of_kind(*ENCOUNTER_KINDS) | pl.col("subject_id").str.contains("[02468]$"))
    charts = encode(events, vocabulary.tokens, np.random.default_rng(0)).take(np.arange(40))
    assert np.diff(charts.offsets).max() > context + 2
    expected = in_training(network, charts)
    found = in_sampling(network.to(device), charts)
    assert found.keys() == expected.keys()
    for name in ("now", "gap", "then", "value"):
        rows = [row for row in expected if name in expected[row]]
        both = (torch.stack([own[row][name] for row in rows]).clamp(min=FORBIDDEN / 2) for own in (found, expected))
        torch.testing.assert_close(*both, atol=2e-4, rtol=1e-5)
