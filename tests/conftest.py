"""Slow imports lie inside the functions, or the workers would start only once the process that leads them had all."""

import atexit
import functools
import gc
import os
import re
import shutil
import signal
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import httpcore2
import pytest
from filelock import FileLock
from hypothesis import settings
from platformdirs import user_cache_path, user_data_path
from processes import started

import cem
from cem.cli import main
from cem.progress import Progress

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The tests and their processes would inherit these. A shell starts a background job with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_SETMASK, ())
for name in list(os.environ):
    if re.fullmatch(r"(?i:\w+_proxy)|FORCE_COLOR|TTY_\w+|COLUMNS|CEM_FHIR_TOKEN|CEM_(AGENT|JUDGE)_KEY", name):
        del os.environ[name]
# Every client would read the system's certificates again.
httpcore2.default_ssl_context = functools.cache(httpcore2.default_ssl_context)
atexit.register(gc.freeze)  # as the command does

# A test is slow if it needs a trained model, a whole cohort or outside data, or lies in one of these places,
# most of which train, serve or start processes.
SLOW_FIXTURES = {"run", "ward", "unpack", "public_data", "start_medplum"}
SLOW_PLACES = (
    "cem/bench",
    "cem/joining",
    "cem/model",
    "cem/pipeline",
    "cem/reports",
    "cem/server",
    "cem/test_cli.py",
    "cem/test_shipped_model.py",
    "cem/training/test_distributed.py",
    "cem/training/test_loop.py",
    "formats",
    "privacy_audit/test_controls.py",
    "privacy_audit/test_gate.py",
    "privacy_audit/test_planted_faults.py",
    "tokenizer/readers/tables",
)


def in_slow_place(path):
    return any(path.is_relative_to(Path(__file__).parent / place) for place in SLOW_PLACES)


def pytest_ignore_collect(collection_path, config):
    """The quick tests do not wait for the imports of the slow ones."""
    return (config.option.markexpr == "not slow" and in_slow_place(collection_path)) or None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of lasting objects, which the garbage collector would search again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(200_000)  # as the command does
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames) or in_slow_place(item.path):
            item.add_marker(pytest.mark.slow)
    # Workers take whole files in this order, so that neither is left alone with a slow one at the end.
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


class SeededFixtures:
    """A plugin of its own, since pytest does not call this file's hooks for the fixtures of a session."""

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef, request):
        """A shared fixture is the same whichever test asks for it first."""
        from seeding import seeded

        if fixturedef.scope == "function":
            return (yield)
        with seeded(f"{request.node.nodeid} {fixturedef.argname} {request.param_index}"):
            return (yield)


def pytest_configure(config):
    config.pluginmanager.register(SeededFixtures())


@pytest.fixture(autouse=True)
def seeded_test(request):
    """With one seed for all, tests that train alike also plan alike, and the slow accountant remembers its answers."""
    from seeding import seeded

    with nullcontext() if request.node.get_closest_marker("true_noise") else seeded("test"):
        yield


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def own_user_folders(tmp_path_factory):
    """Keeps the receipts of cohort checks, and what shared fixtures spend, out of the user's folders."""
    with pytest.MonkeyPatch.context() as patch:
        for variable, folder in (("XDG_CACHE_HOME", user_cache_path), ("XDG_DATA_HOME", user_data_path)):
            patch.setenv(variable, str(tmp_path_factory.mktemp("user")))
            if not folder().is_relative_to(os.environ[variable]):
                pytest.exit(f"This system ignores {variable}, so the tests would write into {folder()}.", returncode=1)
        yield


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path_factory):
    """Gives each test its own record of spending, so that none is warned of another's runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "data" / uuid4().hex))
        yield


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in an empty folder. An unexpected exception fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cem", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("CEM_TEST_DATA"):
        pytest.skip("CEM_TEST_DATA does not name the folder of public extracts")
    return Path(os.environ["CEM_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Gives a folder that `build` has filled. Of several workers, the first to ask builds it for all."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def built(name, build):
        folder, done = shared / f"shared-{name}", shared / f"shared-{name}.done"
        with FileLock(shared / f"shared-{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                build(folder)
                done.touch()
        return folder

    return built


@pytest.fixture(scope="session")
def extract(built_once):
    from cem.pipeline.simulate import write_extract

    return built_once("extract", lambda folder: write_extract(folder, patients=1500, seed=1))


@pytest.fixture(scope="session")
def small_extract(built_once):
    from cem.pipeline.simulate import write_extract

    return built_once("small", lambda folder: write_extract(folder, patients=100, seed=2))


@pytest.fixture(scope="session")
def events(extract):
    from tokenizer.readers.detect import read_extract

    return read_extract(extract).events


@pytest.fixture(scope="session")
def vocabulary(events):
    """Every kind of event, with nothing lost to noise."""
    from builders import exact_vocabulary

    return exact_vocabulary(events)


@pytest.fixture(scope="session")
def run(extract, built_once, tmp_path_factory):
    """A copy for each worker, since an audit locks its run."""
    trained = built_once("run", lambda folder: cem.train(extract, run=folder, config="smoke"))
    return shutil.copytree(trained, tmp_path_factory.mktemp("run"), dirs_exist_ok=True)


@pytest.fixture(scope="session")
def cohort(run, tmp_path_factory):
    return cem.sample(20, run=run, out=tmp_path_factory.mktemp("cohort"), seed=1, now="2024-03-01").path


@pytest.fixture(scope="session")
def ward(events, vocabulary, tmp_path_factory):
    """Simulated patients as a cohort for the benchmarks, with conditions, drugs and all four labs."""
    import polars as pl
    from wards import simulated_cohort

    is_untreated = pl.col("subject_id").rank("dense") % 3 == 0  # so that some task has to start metformin
    events = events.filter(~(is_untreated & pl.col("display").eq_missing("metformin")))
    return simulated_cohort(events, vocabulary, tmp_path_factory.mktemp("ward"), 120)


@pytest.fixture(scope="session")
def start_medplum():
    if not os.environ.get("CEM_TEST_MEDPLUM"):
        pytest.skip("CEM_TEST_MEDPLUM does not name the command that starts Medplum")

    @contextmanager
    def start():
        with started(os.environ["CEM_TEST_MEDPLUM"], 0) as process:
            yield process.stdout.readline().strip()

    return start


@pytest.fixture(scope="session")
def medplum(start_medplum, ward):
    """The base of a server that we did not write, with the ward on it."""
    from cem.folders.cohort import open_cohort
    from cem.server.load import load_cohort, open_server

    with start_medplum() as base:
        load_cohort(open_cohort(ward), open_server(base), Progress(shown=False))
        yield base


@pytest.fixture
def run_copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture
def model_copy(run, tmp_path):
    return shutil.copytree(run / "model", tmp_path / "model")


@pytest.fixture
def cohort_copy(cohort, tmp_path):
    return shutil.copytree(cohort, tmp_path / "cohort")
