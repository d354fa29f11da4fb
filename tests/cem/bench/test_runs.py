import errno
import json
import shutil
from pathlib import Path

import pytest
from builders import files_of
from chat_models import age_model, completion
from mocks import loopback, mock_server
from wards import BENCHMARKS, reseal

from cem.bench.episode import tool_call
from cem.bench.tools import folder as episode_folder
from cem.client import remote
from cem.server import store

pytestmark = loopback


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_oracle_passes_all_and_the_idle_agent_none(bench, folders, tmp_path, name):
    folder = shutil.copytree(folders[name], tmp_path / name)
    for slow in folder.glob("tasks/v1/*_[3-6]"):
        shutil.rmtree(slow)
    reseal(folder)
    oracle, idle = bench(folder, "oracle"), bench(folder, "idle")
    assert (oracle["pass_rate"], idle["pass_rate"]) == (1, 0) and oracle["tasks"] >= 10
    assert {score["chance"] for score in oracle["predictions"].values()} == ({1 / 6} if name == "medschool" else set())


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_seed_gives_the_same_files_again(cli, ward, folders, tmp_path, name):
    for seed in (0, 1):
        assert cli("tasks", ward, "--for", name, "--out", seed, "--seed", seed).status == 0
    same, other = (files_of(tmp_path / seed) for seed in "01")
    assert same == files_of(folders[name]) and {**same, "about.json": ""} != {**other, "about.json": ""}
    assert cli("tasks", ward, "--for", name, "--out", 0).status == 2


def test_blind_passes_only_where_medagentbench_needs_no_chart(bench, folders, tmp_path):
    scores = bench(folders["medagentbench"], "blind", "--out", tmp_path / "blind")["families"]
    assert {name for name, score in scores.items() if score["pass_rate"] > 0.5} == {"task3", "task8"}
    assert scores["task3"]["pass_rate"] == scores["task8"]["pass_rate"] == 1


def test_a_model_is_run_and_a_broken_run_resumes(cli, bench, ages, ward, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)
    monkeypatch.setenv("CEM_AGENT_KEY", "s3cret")
    calls, limit = [], 10

    def tiring(call):
        calls.append(call)
        return age_model(call) if len(calls) <= limit else (503, {})

    with mock_server(tiring) as address:
        options = (f"{address}/v1", "--model", "m", "--parallel", 1)
        assert cli("bench", ages, "--cohort", ward, "--agent", *options).status == 1
        calls, limit = [], 99
        scores = bench(ages, *options)
    assert (scores["tasks"], scores["pass_rate"], len(calls)) == (12, 1, 2 * 7)
    assert (calls[0].headers["Authorization"], calls[0].body["model"]) == ("Bearer s3cret", "m")
    transcripts = list(files_of(ages / "runs").values())
    assert [message["role"] for message in json.loads(transcripts[0])["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert len(transcripts) == 12 and not any(b"s3cret" in transcript for transcript in transcripts)


@pytest.mark.parametrize("reply", [(404, {}), (400, {}), (200, {"choices": []}), (200, "text")])
def test_an_address_that_is_no_chat_model_grades_nothing(cli, ages, ward, reply):
    with mock_server(lambda _: reply) as address:
        outcome = cli("bench", ages, "--cohort", ward, "--agent", address)
    assert outcome.status == 1 and "--agent" in outcome.err and not list(ages.glob("runs/*/*"))


def test_bad_input_is_named(cli, bench, ages, ward, cohort):
    bench(ages, "idle", "--out", "kept")
    for arguments, said in [
        (("bench", ages, "--cohort", cohort, "--agent", "idle"), "another cohort"),
        (("bench", ages, "--cohort", ward, "--agent", "orcale"), "--agent"),
        (("bench", ages, "--cohort", ward, "--agent", "oracle", "--out", "kept"), "another agent"),
        (("bench", ward, "--cohort", ward, "--agent", "idle"), "about.json"),
        (("tasks", ward, "--for", "medschool", "--out", ward / "tasks"), "inside the cohort"),
        (("tasks", cohort, "--for", "medagentbench"), "--for medagentbench"),
        (("tasks", ward, "--for", "medschool", "--n", 0), "--n"),
    ]:
        outcome = cli(*arguments)
        assert outcome.status == 2 and said in outcome.err
    for damaged in ("[", "[]", "[1]", "{}", '[{"id": "a"}]'):
        (ages / "tasks.json").write_text(damaged)
        assert cli("bench", ages, "--cohort", ward, "--agent", "idle").status == 2


def test_a_file_that_is_no_transcript_is_not_replaced(cli, ages, ward):
    (mine := ages / "age_1.json").write_text("{}")
    outcome = cli("bench", ages, "--cohort", ward, "--agent", "idle", "--out", ages)
    assert outcome.status == 2 and "age_1.json" in outcome.err and mine.read_text() == "{}"


@pytest.mark.parametrize("full", ["at the start", "for the server", "for the episode", "for the transcripts"])
def test_a_full_disk_stops_a_run_with_a_message_and_fails_no_task(cli, ages, ward, monkeypatch, full):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_and_stop_growing(db, *rest):
        fill(db, *rest)
        db.executescript(f"{store._INDEXES} PRAGMA max_page_count = 1;")
        monkeypatch.setattr(store, "_INDEXES", "")

    def model(_):
        if full == "for the episode":
            return completion(tool_call("write_note", {"file": "notes.md", "text": "a"}))
        body = {"resourceType": "Patient", "name": [{"text": "a" * 10**5}]}
        return completion(tool_call("fhir_post", {"path": "Patient", "body": body}) if "server" in full else {})

    fill = store._fill
    monkeypatch.setattr(
        *{
            "at the start": ("cem.server.store._SETTINGS", "PRAGMA max_page_count = 20;"),
            "for the server": ("cem.server.store._fill", fill_and_stop_growing),
            "for the episode": (episode_folder, "TemporaryDirectory", no_room),
            "for the transcripts": ("os.fsync", no_room),
        }[full]
    )
    with mock_server(model) as address:
        outcome = cli("bench", ages, "--cohort", ward, "--agent", address, "--out", "run", "--parallel", 1)
    assert outcome.status == 1 and "make room" in outcome.err and not list(Path().glob("run/*.json"))


def test_a_family_that_the_cohort_cannot_support_is_skipped_with_its_reason(cli, cohort):
    assert "Skipped discharge: the cohort lacks a stable patient" in cli("tasks", cohort, "--for", "medschool").out
