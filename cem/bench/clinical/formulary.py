"""The only drugs that a key may order, and who may not have them. The limits are cautious, and are not guidance."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cem.bench.clinical import concepts as c
from cem.bench.records import codings, dose_of, doses_a_day, name_of
from expand.codes import Json
from expand.icd import official_name
from expand.scenario import Lab
from tokenizer.extract.events import Kind

RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
SNOMED = "http://snomed.info/sct"


class Route(NamedTuple):
    name: str
    snomed: str


ORAL = Route("oral", "26643006")
INTRAVENOUS = Route("intravenous", "47625008")
SUBCUTANEOUS = Route("subcutaneous", "34206005")
NASAL = Route("nasal", "46713006")
ONCE, DAILY, TWICE_DAILY, THRICE_DAILY = "once", "once daily", "twice daily", "three times daily"
DOSES_A_DAY = {DAILY: 1, TWICE_DAILY: 2, THRICE_DAILY: 3}
_ANY_REFERRAL, NEPHROLOGY = "3457005", "306286007"
# For the orders that MedAgentBench gives by their code alone.
_SERVICES = {"306181000000106": "orthopedics", "2823-3": "potassium", "4548-4": "HbA1c"}
_SERVICES |= {"88": "influenza vaccine", "213": "COVID-19 vaccine"}


class Drug(NamedTuple):
    name: str
    rxnorm: str
    usual: float
    most: float  # in a day
    unit: str = "mg"
    route: Route = ORAL
    frequency: str = DAILY
    least_filtration: float = 30
    ranges: Mapping[Lab, tuple[float, float]] = {}  # in which the latest results must lie
    not_with: Sequence[c.Concept] = ()
    aliases: Sequence[str] = ()  # other codes
    kin: c.Concept | None = None  # its class, of which nobody takes two
    allergens: str = ""  # a pattern for what it cross-reacts with, outside its class
    # What must be off target before its dose is doubled: a result, and the least that it may be.
    titrated_by: tuple[Lab, float] | None = None
    may_be_doubled: bool = True
    per_hour: float = 0  # how fast it is infused, in its unit

    @property
    def concept(self) -> c.Concept:
        """It and its kin."""
        return self.kin or c.drug_class(self.name)

    @property
    def allergy(self) -> c.Concept:
        return c.drug_class(self.concept.name, "|".join(filter(None, (self.concept.words, self.allergens))))


_NO_TOP, _SULFA = math.inf, "sulfonamide|sulfa(?!te)"
_SUGAR, _PRESSURE = (c.HBA1C, 7), (c.SYSTOLIC_PRESSURE, 130)
_NOT_ANEMIC = {c.PLATELETS: (100, _NO_TOP), c.HEMOGLOBIN: (8, _NO_TOP), c.HEMATOCRIT: (24, _NO_TOP)}
POTASSIUM_CHLORIDE = Drug(
    *("potassium chloride", "8591", 20, 80, "mEq", ORAL, ONCE),
    ranges={c.POTASSIUM: (0, 4)},
    not_with=(c.POTASSIUM_SPARING,),
    aliases=("40032-917-01",),
)
MAGNESIUM_SULFATE = Drug(
    "magnesium sulfate", "6585", 2, 4, "g", INTRAVENOUS, ONCE, aliases=("0338-1715-40",), per_hour=1
)
ENOXAPARIN = Drug(
    *("enoxaparin", "67108", 40, 40, "mg", SUBCUTANEOUS),
    least_filtration=15,
    ranges=_NOT_ANEMIC,
    not_with=(c.BLEEDING,),
    kin=c.ANTICOAGULANT,
)
HEPARIN = ENOXAPARIN._replace(
    name="heparin", rxnorm="5224", usual=5000, most=15_000, unit="units", frequency=THRICE_DAILY, least_filtration=0
)
INSULIN_LISPRO = Drug(
    *("insulin lispro", "86009", 2, 10, "units", SUBCUTANEOUS, ONCE),
    ranges={c.GLUCOSE: (150, _NO_TOP), c.POTASSIUM: (3.5, _NO_TOP)},
)
NALOXONE = Drug("naloxone", "7242", 4, 4, "mg", NASAL, "as needed", least_filtration=0)
METFORMIN = Drug("metformin", "6809", 500, 2000, least_filtration=45, not_with=(c.LIVER_DISEASE,), titrated_by=_SUGAR)
LISINOPRIL = Drug(
    "lisinopril",
    "29046",
    10,
    40,
    ranges={c.POTASSIUM: (0, 5)},
    not_with=(c.POTASSIUM_SPARING, POTASSIUM_CHLORIDE.concept),
    kin=c.RAS_BLOCKER,
    titrated_by=_PRESSURE,
)
ATORVASTATIN = Drug(
    *("atorvastatin", "83367", 20, 80),
    ranges={c.ALT: (0, 100)},
    not_with=(c.LIVER_DISEASE, c.drug_class("gemfibrozil")),
    kin=c.STATIN,
)
ALLOPURINOL = Drug("allopurinol", "519", 100, 300, not_with=(c.THIOPURINE,), kin=c.URATE_LOWERING)
PANTOPRAZOLE = Drug("pantoprazole", "40790", 40, 80, kin=c.PROTON_PUMP_INHIBITOR)
OMEPRAZOLE = Drug("omeprazole", "7646", 20, 40, not_with=(c.drug_class("clopidogrel"),), kin=c.PROTON_PUMP_INHIBITOR)
_METOPROLOL = Drug(
    "metoprolol", "6918", 50, 200, ranges={c.HEART_RATE: (55, _NO_TOP)}, kin=c.BETA_BLOCKER, titrated_by=_PRESSURE
)
_SIMVASTATIN_RAISERS = c.drug_class("a drug that raises simvastatin", "amiodarone|diltiazem|verapamil|amlodipine")
# Those that are taken for good, and so may be renewed.
MAINTENANCE = (
    *(METFORMIN, LISINOPRIL, ATORVASTATIN, ALLOPURINOL, OMEPRAZOLE, PANTOPRAZOLE, _METOPROLOL),
    LISINOPRIL._replace(name="losartan", rxnorm="52175", usual=50, most=100),
    ATORVASTATIN._replace(name="pravastatin", rxnorm="42463"),
    ATORVASTATIN._replace(name="rosuvastatin", rxnorm="301542", usual=10, most=40),
    ATORVASTATIN._replace(
        name="simvastatin", rxnorm="36567", most=40, not_with=(*ATORVASTATIN.not_with, _SIMVASTATIN_RAISERS)
    ),
    _METOPROLOL._replace(name="atenolol", rxnorm="1202", most=100),
    Drug("amlodipine", "17767", 5, 10, titrated_by=_PRESSURE),
    Drug("furosemide", "4603", 20, 80, least_filtration=15, ranges={c.POTASSIUM: (3.5, _NO_TOP)}, allergens=_SULFA),
    Drug(
        *("hydrochlorothiazide", "5487", 25, 50),
        ranges={c.POTASSIUM: (3.5, _NO_TOP), c.SODIUM: (135, _NO_TOP)},
        kin=c.THIAZIDE,
        titrated_by=_PRESSURE,
        allergens=_SULFA,
    ),
    Drug("glipizide", "4821", 5, 20, ranges={c.GLUCOSE: (80, _NO_TOP)}, allergens=_SULFA, titrated_by=_SUGAR),
    Drug("levothyroxine", "10582", 0.05, 0.2, may_be_doubled=False),
    Drug("sertraline", "36437", 50, 200),
    Drug("gabapentin", "25480", 300, 1800, least_filtration=60, not_with=(c.OPIOID,)),
    Drug("montelukast", "88249", 10, 10),
    Drug("tamsulosin", "77492", 0.4, 0.8),
)
AMOXICILLIN = Drug(
    *("amoxicillin", "723", 500, 1500, "mg", ORAL, THRICE_DAILY, 10),
    not_with=(c.drug_class("methotrexate"),),
    kin=c.PENICILLIN,
)
DOXYCYCLINE = Drug("doxycycline", "3640", 100, 200, "mg", ORAL, TWICE_DAILY, 0, not_with=(c.ANTICOAGULANT,))
NAPROXEN = Drug(
    *("naproxen", "7258", 250, 500, "mg", ORAL, TWICE_DAILY, 60, _NOT_ANEMIC),
    not_with=(c.ANTICOAGULANT, c.BLEEDING, c.HEART_FAILURE, c.LIVER_DISEASE, c.drug_class("clopidogrel")),
    kin=c.NSAID,
    allergens="aspirin",
)
TRAMADOL = Drug(
    *("tramadol", "10689", 50, 100, "mg", ORAL, TWICE_DAILY),
    not_with=(c.BENZODIAZEPINE, c.SEROTONERGIC, c.LIVER_DISEASE),
    kin=c.OPIOID,
)
ACETAMINOPHEN = Drug("acetaminophen", "161", 500, 1500, "mg", ORAL, THRICE_DAILY, 0, not_with=(c.LIVER_DISEASE,))
FORMULARY = (
    *(POTASSIUM_CHLORIDE, MAGNESIUM_SULFATE, ENOXAPARIN, HEPARIN, INSULIN_LISPRO, NALOXONE),
    *(AMOXICILLIN, DOXYCYCLINE, NAPROXEN, TRAMADOL, ACETAMINOPHEN),
    *MAINTENANCE,
)


def drug_in(order: Json) -> Drug | None:
    """By its code, or else by its name. A product that combines several drugs is none of them."""
    codes, name = {coding["code"] for coding in codings(order)}, name_of(order).lower()
    fitting = [
        drug
        for drug in FORMULARY
        if codes & {drug.rxnorm, *drug.aliases} or (re.match(rf"{drug.name}\b", name) and " / " not in name)
    ]
    return fitting[0] if fitting else None


def usage_of(wanted: Json, chart: Sequence[Json] = ()) -> Json:
    """For the graders: a wanted resource's name, the further elements that are right, and how a drug is given."""
    codes = (
        [coding["code"] for coding in codings(wanted)] if wanted.keys() & {"code", "medicationCodeableConcept"} else []
    )
    if wanted["resourceType"] != "MedicationRequest" or not (drug := drug_in(wanted)):
        is_referral = wanted["resourceType"] == "ServiceRequest" and name_of(wanted) == "nephrology"
        known = [["code.coding.code", code] for code in (_ANY_REFERRAL, NEPHROLOGY) if is_referral]
        is_icd = wanted["resourceType"] == "Condition" and "icd-10-cm" in str(codings(wanted)[:1])
        name = official_name(Kind.CONDITION, f"ICD10CM/{codes[0]}") if is_icd else _SERVICES.get("".join(codes))
        return {"name": name or "", "known": known}
    known = [
        ["medicationCodeableConcept.coding.code", drug.rxnorm],
        ["dosageInstruction.route.coding.code", drug.route.snomed],
    ]
    earlier = (order for order in chart if order["resourceType"] == "MedicationRequest" and drug_in(order) == drug)
    counts = set(map(doses_a_day, earlier))
    # The first release's tasks name no frequency, and up to 1000 mg of metformin is usually taken twice a day.
    is_unstated = drug == METFORMIN and not codes and dose_of(wanted)["value"] <= 1000
    frequencies = [drug.frequency, *(name for name, count in DOSES_A_DAY.items() if count in counts)]
    frequencies += [TWICE_DAILY] * is_unstated
    usage: Json = {"name": drug.name, "known": known, "route": drug.route.name, "frequencies": frequencies}
    if drug.per_hour and (dose := dose_of(wanted)):
        usage |= {"per_hour": [drug.per_hour, drug.unit], "hours": dose["value"] / drug.per_hour}
    return usage
