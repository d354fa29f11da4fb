"""Invented people and the hospital that they visit. Nothing here has seen the extract."""

from datetime import date

from faker import Faker

from expand import pools
from expand.codes import SYNTHETIC, Json, address, hl7_concept

_PRACTITIONERS = 12
_WITH_GENERAL_PRACTITIONER = 2 / 3  # of outpatient visits


def resource(resource_type: str, resource_id: str, **fields: object) -> Json:
    filled = {name: value for name, value in fields.items() if value is not None}
    return {"resourceType": resource_type, "id": resource_id, "meta": SYNTHETIC, **filled}


def reference(target: Json) -> Json:
    return {"reference": address(target)}


class Identities:
    """`cohort_key` seeds the names and starts every id, so that two cohorts can share a server."""

    def __init__(self, cohort_key: int) -> None:
        self._prefix = f"S{cohort_key % 10**10:010d}"
        self._faker = Faker("en_US")
        self._faker.seed_instance(cohort_key)
        self.organization = resource(
            "Organization",
            f"{self._prefix}-hospital",
            active=True,
            type=[hl7_concept("organization-type", "prov")],
            name=f"{self._faker.last_name()} {pools.HOSPITAL}",
            telecom=[self._phone("work")],
            address=[self._address("work")],
        )
        self.practitioners = [self._practitioner(number) for number in range(_PRACTITIONERS)]

    def record_number(self, index: int) -> str:
        return f"{self._prefix}{index:06d}"

    def any_practitioner(self) -> Json:
        return reference(self._faker.random.choice(self.practitioners))

    def is_routine(self) -> bool:
        return self._faker.random.random() < _WITH_GENERAL_PRACTITIONER

    def patient(self, record_number: str, gender: str, born: date, died: str | None, extensions: list[Json]) -> Json:
        return resource(
            "Patient",
            record_number,
            extension=extensions or None,
            identifier=[
                {"use": "usual", "type": hl7_concept("v2-0203", "MR"), "system": "urn:cem:mrn", "value": record_number}
            ],
            active=died is None,
            name=[self._name(gender)],
            telecom=[self._phone("home")],
            gender=gender,
            birthDate=born.isoformat(),
            deceasedDateTime=died,
            address=[self._address("home")],
            generalPractitioner=[self.any_practitioner()],
            managingOrganization=reference(self.organization),
        )

    def _practitioner(self, number: int) -> Json:
        gender = ("female", "male")[number % 2]
        name = self._name(gender) | {"prefix": ["Dr."]}
        return resource(
            "Practitioner",
            f"{self._prefix}-doctor-{number}",
            active=True,
            name=[name],
            gender=gender,
            telecom=[self._phone("work")],
        )

    def _name(self, gender: str) -> Json:
        by_gender = {"female": self._faker.first_name_female, "male": self._faker.first_name_male}
        given = by_gender.get(gender, self._faker.first_name)
        return {"use": "official", "family": self._faker.last_name(), "given": [given()]}

    def _phone(self, use: str) -> Json:
        area = self._faker.random.choice(pools.AREA_CODES)
        return {"system": "phone", "value": f"{area}-555-01{self._faker.random.randrange(100):02d}", "use": use}

    def _address(self, use: str) -> Json:
        state = self._faker.state_abbr(include_territories=False, include_freely_associated_states=False)
        dice, name = self._faker.random, self._faker.last_name
        return {
            "use": use,
            "line": [f"{dice.randint(1, 999)} {name()} {dice.choice(pools.STREET_SUFFIXES)}"],
            "city": name() + dice.choice(pools.CITY_SUFFIXES),
            "state": state,
            "postalCode": self._faker.zipcode_in_state(state),
            "country": "US",
        }
