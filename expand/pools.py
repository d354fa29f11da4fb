"""The pools of invented identities, from Faker's lists, and what the cohort check accepts as one of them."""

import re
from collections.abc import Callable

from faker.providers.address.en_US import Provider as Addresses
from faker.providers.person.en_US import Provider as People

GIVEN_NAMES, FAMILY_NAMES = frozenset(People.first_names), frozenset(People.last_names)
STREET_SUFFIXES, CITY_SUFFIXES = sorted(set(Addresses.street_suffixes)), sorted(set(Addresses.city_suffixes))
STATES = frozenset(Addresses.states_abbr)
AREA_CODES = (202, 212, 312, 415, 503, 617, 702, 808)
HOSPITAL = "Synthetic Hospital"


def _with_family_name(pattern: str) -> Callable[[str], bool]:
    compiled = re.compile(pattern)
    return lambda text: (match := compiled.fullmatch(text)) is not None and match[1] in FAMILY_NAMES


# By the field and the one that holds it.
IS_INVENTED: dict[tuple[str, str], Callable[[str], object]] = {
    ("name", "given"): GIVEN_NAMES.__contains__,
    ("name", "family"): FAMILY_NAMES.__contains__,
    ("Organization", "name"): _with_family_name(rf"(\w+) {HOSPITAL}"),
    # Only 555-0100 to 555-0199 are set aside for fiction; Faker's own numbers can be real.
    ("telecom", "value"): re.compile(rf"({'|'.join(map(str, AREA_CODES))})-555-01\d\d").fullmatch,
    ("address", "line"): _with_family_name(rf"\d{{1,3}} (\w+) (?:{'|'.join(STREET_SUFFIXES)})"),
    ("address", "city"): lambda text: any(
        text.endswith(suffix) and text.removesuffix(suffix) in FAMILY_NAMES for suffix in CITY_SUFFIXES
    ),
    ("address", "state"): STATES.__contains__,
    ("address", "postalCode"): re.compile(r"\d{5}").fullmatch,
}
