"""The second part of the gate, at the end of sampling. It reads only the cohort's files, and is all or nothing."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import orjson

from expand.codes import Json
from expand.formats.fhir import bundle_of
from expand.formats.meds import MEDS_ABOUT
from expand.phrases import RESOURCE_TYPES
from expand.validate import Validator
from privacy_audit.check import Check, guarded
from privacy_audit.claim import Claim, check_claim
from privacy_audit.cohort_tables import HEADERS, Tables
from privacy_audit.phi import pattern_scanner
from privacy_audit.provenance import Tracer
from privacy_audit.receipts import digest_of, record_pass
from privacy_audit.release import (
    CLAIM_FILE,
    COHORT_REMEDY,
    DATASHEET_FILE,
    MODEL_FILES,
    PARTS_FOLDER,
    RELEASE_FILE,
    VERDICT_FILE,
    VOCABULARY_FILE,
    Release,
    Verdict,
    check_seal,
    list_files,
    read_release,
)
from tokenizer.stored import read_stored
from tokenizer.timelines.vocabulary import Vocabulary

_MOST_STRANGERS = 1000  # that are scanned; the first already refuses
_BUNDLE = re.compile(r"fhir/(hospitalInformation0|practitionerInformation0|S\d{16})\.json")
_NDJSON = re.compile(rf"ndjson/({'|'.join(RESOURCE_TYPES)})\.ndjson")
_MEDS = re.compile(r"(meds/data/\d{1,6}|meds/metadata/(codes|subject_splits)|key/\d{1,6})\.parquet")
_TARGETS = ("Patient", "Encounter", "Practitioner", "Organization", "Condition")
_LINES = 2000


def check_cohort(cohort: Path) -> list[Check]:
    """Runs every check, whatever receipt there is, and leaves one if they all pass."""
    release, digest = read_release(cohort), digest_of(cohort)
    checks = [*check_seal(cohort, release, seal=RELEASE_FILE), *check_content(cohort, release)]
    if all(check.passed for check in checks):
        record_pass(digest)
    return checks


def check_content(cohort: Path, release: Release) -> list[Check]:
    """The checks of a cohort's model and of every string in its patients. They read no private data."""
    return [
        *guarded("model", lambda: _check_models(cohort, release)),
        *guarded("strings", lambda: _check_patients(cohort, release)),
    ]


def _check_models(cohort: Path, release: Release) -> list[Check]:
    """The cohort's own model, and those of the parts that were joined to its patients."""
    folders = _model_folders(release)
    claims = [read_stored(cohort / folder / CLAIM_FILE, Claim, COHORT_REMEDY) for folder in folders]
    verdicts = {folder: read_stored(cohort / folder / VERDICT_FILE, Verdict, COHORT_REMEDY) for folder in folders}
    bound = (release.epsilon, release.delta) == (claims[0].epsilon, claims[0].delta) and all(
        verdict.verdict == "passed" and verdict.files[name] == release.files[folder + name]
        for folder, verdict in verdicts.items()
        for name in (CLAIM_FILE, VOCABULARY_FILE)
    )
    detail = f"the vocabulary and the budget are {'' if bound else 'not '}those of a model that passed its audit"
    of_parts = [check for claim in claims[1:] for check in check_claim(claim) if not check.passed]
    return [Check("model", bound, detail), *check_claim(claims[0]), *of_parts]


def _model_folders(release: Release) -> list[str]:
    return ["", *(f"{PARTS_FOLDER}/{name}/" for name in release.parts)]


def _check_patients(cohort: Path, release: Release) -> list[Check]:
    folders = _model_folders(release)
    vocabularies = [read_stored(cohort / folder / VOCABULARY_FILE, Vocabulary, COHORT_REMEDY) for folder in folders]
    vocabulary = vocabularies[0].model_copy(update={"tokens": sum((each.tokens for each in vocabularies), ())})
    reading, scanner = Reading(Tracer(vocabulary, public_facts=release.public_facts)), pattern_scanner()
    about = {DATASHEET_FILE, *(folder + name for folder in folders for name in MODEL_FILES)}
    reading.read(cohort, [name for name in list_files(cohort, seal=RELEASE_FILE) if name not in about])
    strangers = reading.tracer.strangers
    found = frozenset().union(
        *map(scanner.find_in_token, vocabulary.tokens), *map(scanner.find_in_text, islice(strangers, _MOST_STRANGERS))
    )
    origins = "the vocabulary, the fixed phrases or the invented identities"
    traced = (
        f"{cohort / next(iter(strangers.values()))} holds something that is not from {origins}"
        if strangers
        else f"every string is from {origins}"
    )
    valid = f"{reading.resources:,} resources are valid, and their references resolve"
    return [
        Check("strings", not strangers, traced),
        Check("phi", not found, f"the recognizers found {', '.join(sorted(found)) or 'nothing'}"),
        Check(
            "fhir",
            not reading.faults,
            f"{reading.faults[0]} is not valid" if reading.faults else valid,
            evidence=reading.resources > 0,
        ),
    ]


class Reading:
    """Reads a cohort's patients back from its files. `faults` says where the FHIR is not valid, by file and field."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.faults, self._tables = tracer, list[str](), Tables(tracer)
        self.resources = 0
        self._validator = Validator()
        self._shared: set[str] = set()  # what any file may refer to
        self._wanted: dict[str, str] = {}

    def read(self, cohort: Path, names: list[str]) -> None:
        for name in names:
            if _BUNDLE.fullmatch(name):
                self._read_bundle(orjson.loads((cohort / name).read_bytes()), name)
            elif _NDJSON.fullmatch(name):
                for resources in _batches_of_lines(cohort / name):
                    self._shared |= self._read_resources(resources, name)
            elif _MEDS.fullmatch(name):
                self._tables.read_parquet(cohort / name, name)
            elif name in HEADERS:
                self._tables.read_csv(cohort / name, name)
            elif name != "meds/metadata/dataset.json" or orjson.loads((cohort / name).read_bytes()) != MEDS_ABOUT:
                self.tracer.note(name, name)
        self.faults += [f"{file}: a reference" for target, file in self._wanted.items() if target not in self._shared]

    def _read_bundle(self, bundle: Json, name: str) -> None:
        resources = [entry["resource"] for entry in bundle["entry"]]
        defined = self._read_resources(resources, name)
        if "Information" in name:
            self._shared |= defined
        if bundle != bundle_of(resources):
            self.tracer.note(orjson.dumps(bundle | {"entry": None}).decode(), name)

    def _read_resources(self, resources: list[Json], name: str) -> set[str]:
        self.resources += len(resources)
        new, references = self.tracer.trace(resources, name)
        self.faults += [f"{name}: {fault}" for fault in self._validator.faults_in(new)]
        defined = {f"{r['resourceType']}/{r.get('id')}" for r in resources if r["resourceType"] in _TARGETS}
        self._wanted |= dict.fromkeys(references - defined, name)
        return defined


def _batches_of_lines(path: Path) -> Iterator[list[Json]]:
    with path.open("rb") as file:
        while lines := list(islice(file, _LINES)):
            yield [orjson.loads(line) for line in lines]
