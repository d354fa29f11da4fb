"""What R4's profiles of vital signs ask for: one fixed LOINC code for each sign beside any finer one, and its unit."""

import re
from typing import NamedTuple

BLOOD_PRESSURE_PANEL = "LOINC/85354-9"
# The systolic and the diastolic code of each method.
PRESSURES = {
    "Blood pressure": ("LOINC/8480-6", "LOINC/8462-4"),
    "Noninvasive blood pressure": ("LOINC/76534-7", "LOINC/76535-4"),
    "Invasive blood pressure": ("LOINC/76215-3", "LOINC/76213-8"),
}
PRESSURE_CODES = [code for pair in PRESSURES.values() for code in pair]


class Profile(NamedTuple):
    code: str
    only_unit: str | None  # None where it allows several


_FINER_CODES = {
    Profile("LOINC/8480-6", "mm[Hg]"): "76534-7 76215-3",
    Profile("LOINC/8462-4", "mm[Hg]"): "76535-4 76213-8",
    Profile("LOINC/8867-4", "/min"): "8889-8 8893-0",
    Profile("LOINC/9279-1", "/min"): "",
    Profile("LOINC/2708-6", "%"): "59408-5",
    Profile("LOINC/39156-5", "kg/m2"): "",
    Profile("LOINC/8310-5", None): "8331-1 8332-9 8328-7 8333-7 8329-5",
    Profile("LOINC/8302-2", None): "3137-7 8306-3 8308-9",
    Profile("LOINC/29463-7", None): "3141-9",
    Profile("LOINC/9843-4", None): "8287-5",
}
VITAL_SIGNS = {
    code: profile
    for profile, finer in _FINER_CODES.items()
    for code in (profile.code, *(f"LOINC/{each}" for each in finer.split()))
}


def profile_unit(code: str, unit: str | None, value: float) -> str | None:
    """The profile's one unit, if the result has no other. `{beats}/min` is `/min`. No value is converted."""
    only = VITAL_SIGNS[code].only_unit if code in VITAL_SIGNS else None
    could_be_a_fraction = only == "%" and value <= 1
    return only if re.sub(r"\{.*?\}", "", unit or "") in ("", only) and not could_be_a_fraction else None
