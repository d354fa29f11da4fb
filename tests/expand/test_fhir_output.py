"""An untrained network writes the oddest timelines that the grammar allows, and all of them must be valid."""

import json
import re
from collections import Counter
from datetime import UTC, datetime
from unittest import mock

import pytest
from builders import read_charts
from pydantic import BaseModel
from references import random_network

from cem.model.folder import Config, Model
from cem.pipeline.order import Order
from cem.pipeline.patients import Additions, write_patients
from expand.validate import Validator
from privacy_audit.claim import Claim

NOW = datetime(2024, 3, 1, tzinfo=UTC)
CLINICAL = {
    *("Condition", "Observation", "Procedure", "Immunization", "AllergyIntolerance", "DiagnosticReport"),
    *("ServiceRequest", "MedicationRequest", "MedicationAdministration", "DocumentReference"),
}


def leaves(node, path=""):
    if isinstance(node, dict | list):
        assert node, f"{path} is empty"
        for key, child in node.items() if isinstance(node, dict) else (("", child) for child in node):
            yield from leaves(child, f"{path}.{key}" if key else path)
    else:
        yield path, node


def times(resource, fields=r"(?<!abatement)DateTime|On|dDate|issued|start|(?<!boundsPeriod\.)end"):
    named = (value for path, value in leaves(resource) if re.search(f"({fields})$", path))
    return [datetime.fromisoformat(value) for value in named]


@pytest.fixture(scope="module")
def folder(vocabulary, tmp_path_factory):
    network, folder = random_network(vocabulary, spread=0.3), tmp_path_factory.mktemp("untrained")
    claim = Claim(epsilon=None, budget=4, delta=1e-6, mechanisms=())
    model = Model(Config(shape=network.shape, longest_record=60), vocabulary, claim, network.state_dict())
    write_patients(model, folder, Order(200, now=NOW), (), Additions(), key=1, advance=lambda *_: None)
    return folder


@pytest.fixture(scope="module")
def charts(folder):
    return read_charts(folder)


@pytest.fixture(scope="module")
def entries(folder):
    return [entry for path in (folder / "fhir").iterdir() for entry in json.loads(path.read_bytes())["entry"]]


@pytest.mark.slow
def test_every_shape_of_every_type_passes_an_independent_r4_validator(entries):
    def only_r4(model, **options):
        """The import takes longer than all others together, and most of that for R4B and R5."""
        return rebuild(model, _parent_namespace_depth=3, **options) if ".R4." in model.__module__ else None

    rebuild = BaseModel.model_rebuild.__func__
    with mock.patch.object(BaseModel, "model_rebuild", classmethod(only_r4)):
        from fhircraft.fhir.resources.datatypes.R4 import core

    shapes = {(e["resource"]["resourceType"], *(p for p, _ in leaves(e["resource"]))): e["resource"] for e in entries}
    assert {shape[0] for shape in shapes} == CLINICAL | {"Patient", "Encounter", "Practitioner", "Organization"}
    for resource in shapes.values():
        getattr(core, resource["resourceType"]).model_validate(resource)


def test_entries_are_puts_to_unique_ids_and_every_reference_resolves(entries):
    addresses = [f"{entry['resource']['resourceType']}/{entry['resource']['id']}" for entry in entries]
    assert [entry["request"] for entry in entries] == [{"method": "PUT", "url": address} for address in addresses]
    assert len(set(addresses)) == len(addresses)
    assert all(re.fullmatch(r"\w+/(?!\d+$)[A-Za-z0-9.-]{1,64}", address) for address in addresses)
    assert {value for path, value in leaves(entries) if path.endswith(".reference")} <= set(addresses)


def test_events_lie_within_life_and_within_their_encounter(charts):
    assert any("deceasedDateTime" in chart[0] for chart in charts)
    for patient, *resources in charts:
        born = datetime.fromisoformat(patient["birthDate"]).replace(tzinfo=UTC)
        [last] = times(patient) or [NOW]
        periods = {f"Encounter/{r['id']}": times(r) for r in resources if r["resourceType"] == "Encounter"}
        for resource in resources:
            link = resource.get("encounter") or resource.get("context") or {}
            start, end = periods.get(link.get("reference"), (born, last))
            assert born <= start <= min(times(resource)) <= max(times(resource)) <= end <= last <= NOW
            assert all(times(resource)[0] <= ending <= last for ending in times(resource, "abatementDateTime|end"))


def test_times_carry_seconds_and_a_numeric_offset_and_nothing_is_null(entries):
    values = [value for _, value in leaves(entries)]
    stamps = [value for value in values if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value)]
    assert stamps and all(re.fullmatch(r".{10}T\d\d:\d\d:\d\d\+00:00", stamp) for stamp in stamps)
    assert None not in values


def test_no_two_results_of_one_code_share_a_time(charts):
    for chart in charts:
        results = Counter((str(r["code"]), r["effectiveDateTime"]) for r in chart if r["resourceType"] == "Observation")
        assert set(results.values()) <= {1}


def test_blood_pressure_is_a_panel_and_numbers_have_no_tails(entries):
    panels = [entry["resource"] for entry in entries if "component" in entry["resource"]]
    assert {panel["code"]["coding"][0]["code"] for panel in panels} == {"85354-9"}
    assert {panel["category"][0]["coding"][0]["code"] for panel in panels} == {"vital-signs"}
    amounts = [part["valueQuantity"] for panel in panels for part in panel["component"]]
    assert {(type(amount["value"]), amount["code"]) for amount in amounts} == {(int, "mm[Hg]")}
    numbers = [str(value) for path, value in leaves(entries) if path.endswith("Quantity.value")]
    assert all(re.fullmatch(r"\d+(\.[1-9])?", number) for number in numbers)


def test_people_are_marked_as_invented(entries, charts):
    assert {entry["resource"]["meta"]["tag"][0]["code"] for entry in entries} == {"synthetic"}
    phones = [value for path, value in leaves(entries) if path.endswith("telecom.value")]
    assert len(phones) > 200 and all(re.fullmatch(r"\d{3}-555-01\d\d", phone) for phone in phones)
    assert all(chart[0]["id"] == chart[0]["identifier"][0]["value"] for chart in charts)


def test_the_validator_finds_a_fault(charts):
    assert list(Validator().faults_in([charts[0][0] | {"birthDate": "yesterday"}])) == ["Patient.birthDate"]
