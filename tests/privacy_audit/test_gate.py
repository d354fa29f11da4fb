import json

import pytest

from privacy_audit.release import hash_files


def edit(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    path.write_text(json.dumps(document))


def reseal(folder, seal):
    edit(folder / seal, lambda stored: stored.update(files=hash_files(folder, seal=seal)))


def failed(outcome):
    assert outcome.status == 3
    return {check["name"] for check in json.loads(outcome.out)["checks"] if not check["passed"]}


def test_an_honest_run_and_its_cohort_pass(cli, run, cohort):
    for arguments in (["--run", run], [cohort]):
        outcome = cli("audit", *arguments, "--json")
        assert outcome.status == 0 and json.loads(outcome.out)["passed"]


def test_changed_weights_are_refused(cli, model_copy):
    weights = model_copy / "weights.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
    refused = cli("sample", "--run", model_copy)
    assert refused.status == 3 and "weights.safetensors" in refused.err


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda claim: claim.update(epsilon=3.9), "ledger"),
        (lambda claim: claim.update(delta=6e-7), "ledger"),
        (lambda claim: claim["mechanisms"][-1].update(steps=500), "ledger"),
        (lambda claim: claim["mechanisms"][0].update(noise_multiplier=0), "private"),
        (lambda claim: claim["mechanisms"].pop(), "private"),
    ],
)
def test_a_false_claim_is_refused_even_under_a_fresh_seal(cli, model_copy, change, check):
    edit(model_copy / "privacy.json", change)
    reseal(model_copy, "verdict.json")
    assert check in failed(cli("audit", "--run", model_copy, "--json"))
    assert cli("sample", "--run", model_copy).status == 3


def test_an_identifier_in_the_vocabulary_is_refused_even_under_a_fresh_seal(cli, model_copy):
    edit(model_copy / "vocabulary.json", lambda stored: stored["tokens"][0].update(display="Call 617-555-0142"))
    reseal(model_copy, "verdict.json")
    assert failed(cli("audit", "--run", model_copy, "--json")) == {"phi"}
    assert cli("sample", "--run", model_copy).status == 3


@pytest.mark.parametrize("change", ["changed", "added", "missing"])
def test_a_cohort_with_another_set_of_files_is_refused(cli, cohort_copy, change):
    bundle = min((cohort_copy / "fhir").iterdir())
    if change == "missing":
        bundle.unlink()
    else:
        (bundle if change == "changed" else bundle.with_name("new.json")).write_bytes(bundle.read_bytes() + b" ")
    assert "files" in failed(cli("audit", cohort_copy, "--json"))
