"""Labs, diagnoses and drug classes, known by their standard codes or their names, so that any cohort's can be found."""

import re
from typing import NamedTuple

from cem.bench.records import Record, codings, name_of, status_of, time_of, unit, value
from expand.codes import Json
from expand.scenario import LABS, Lab

_MG_DL, _MMOL_L = ("mg/dL",), ("mmol/L", "mEq/L")
POTASSIUM, MAGNESIUM, GLUCOSE, HBA1C = (LABS[short] for short in ("K", "MG", "GLU", "A1C"))
SODIUM = Lab("sodium", ("2951-2", "2947-0"), _MMOL_L)
CHLORIDE = Lab("chloride", ("2075-0", "2069-3"), _MMOL_L)
BICARBONATE = Lab("bicarbonate", ("1963-8", "2028-9", "20565-8"), _MMOL_L)
UREA = Lab("urea nitrogen", ("3094-0", "6299-2"), _MG_DL)
CREATININE = Lab("creatinine", ("2160-0", "38483-4"), _MG_DL)
CALCIUM = Lab("calcium", ("17861-6", "49765-1"), _MG_DL)
ALBUMIN = Lab("albumin", ("1751-7",), ("g/dL",))
URATE = Lab("urate", ("3084-1",), _MG_DL)
ALT, AST = Lab("ALT", ("1742-6",), ("U/L", "IU/L")), Lab("AST", ("1920-8",), ("U/L", "IU/L"))
CHOLESTEROL, HDL = Lab("total cholesterol", ("2093-3",), _MG_DL), Lab("HDL cholesterol", ("2085-9",), _MG_DL)
TRIGLYCERIDES = Lab("triglycerides", ("2571-8",), _MG_DL)
URINE_ALBUMIN = Lab("urine albumin", ("14957-5",), ("mg/L",))
URINE_CREATININE = Lab("urine creatinine", ("2161-8",), _MG_DL)
HEMOGLOBIN, HEMATOCRIT = Lab("hemoglobin", ("718-7",), ("g/dL",)), Lab("hematocrit", ("4544-3", "20570-8"), ("%",))
PLATELETS = Lab("platelet count", ("777-3",), ("10*3/uL", "K/uL", "10*9/L"))
HEIGHT, WEIGHT = Lab("height", ("8302-2",), ("cm",)), Lab("weight", ("29463-7", "3141-9"), ("kg",))
HEART_RATE = Lab("heart rate", ("8867-4",), ("/min",))
BREATHING_RATE = Lab("respiratory rate", ("9279-1",), ("/min",))
SYSTOLIC_PRESSURE = Lab("systolic blood pressure", ("85354-9",), ("mm[Hg]",))  # the first part of its panel
MEAN_PRESSURE = Lab("mean blood pressure", ("8478-0", "76536-2", "76214-6"), ("mm[Hg]",))
TEMPERATURE, LACTATE = Lab("temperature", ("8310-5",), ("Cel",)), Lab("lactate", ("2524-7",), ("mmol/L",))
INHALED_OXYGEN = Lab("inhaled oxygen", ("3150-0",), ("1", ""))
COMA_SCORE = Lab("Glasgow coma score", ("9269-2",), ("{score}", "1", ""))


class Concept(NamedTuple):
    name: str
    resource_type: str
    words: str  # a pattern in its name
    icd10: str = ""  # or the start of its code
    scope: str = ""  # for the task, where a reader could doubt what it covers

    def covers(self, resource: Json) -> bool:
        name = name_of(resource).lower()
        if self.icd10 and (codes := [c["code"] for c in codings(resource) if "/icd-10" in c["system"]]):
            return bool(re.match(self.icd10, codes[0]))
        return bool(re.search(self.words, name)) and "family history" not in name


def _diagnosis(name: str, words: str, icd10: str) -> Concept:
    return Concept(name, "Condition", words, icd10)


def drug_class(name: str, words: str = "") -> Concept:
    return Concept(name, "MedicationRequest", words or rf"\b{name}\b")


DIABETES = _diagnosis("diabetes", r"^(?!.*(gestational|insipidus)).*\b(diabetes|diabetic)\b", r"E0[89]|E1[0-4]")
TYPE_2_DIABETES = _diagnosis("type 2 diabetes", r"^(?=.*\bdiabetes)(?=.*type (2|ii)\b)", "E11")
HYPERTENSION = _diagnosis("hypertension", r"^(?!.*(pulmonary|portal|ocular|cranial)).*hypertens", r"I1[0-5]")
HEART_FAILURE = _diagnosis("heart failure", r"(?<!without )heart failure", r"I50|I11\.?0|I13\.?[02]")
STROKE = _diagnosis(
    "stroke", r"stroke|cerebral infarction|cerebrovascular accident|transient .*isch", r"I6[34]|G45|I74"
)
VASCULAR_DISEASE = _diagnosis(
    "vascular disease", r"myocardial infarction|peripheral (arter|vascular)", r"I2[12]|I25\.?2|I70|I73($|\.?9)"
)
CORONARY_DISEASE = _diagnosis("coronary disease", r"coronary|angina|ischemic heart", r"I2[0-5]")
HYPERLIPIDEMIA = _diagnosis("hyperlipidemia", r"hyperlipid|hypercholesterol", r"E78($|\.?[0245])")._replace(
    scope="An unspecified disorder of lipoprotein metabolism counts as hyperlipidemia."
)
GOUT = _diagnosis("gout", r"\bgout", "M10|M1A")
LIVER_DISEASE = _diagnosis("liver disease", r"liver|hepat|cirrhosis", r"K7|B1[5-9]|C22")
BLEEDING = _diagnosis("bleeding", r"ha?emorrhag|bleed", r"I6[0-2]|K92|D6[5-9]|R58")
PREGNANCY = _diagnosis("pregnancy", "pregnan", r"O|Z3[34]")

STATIN = drug_class("a statin", r"vastatin")
RAS_BLOCKER = drug_class("an ACE inhibitor or angiotensin receptor blocker", r"pril\b|sartan\b")
POTASSIUM_SPARING = drug_class("a potassium-sparing diuretic", "spironolactone|eplerenone|triamterene|amiloride")
THIAZIDE = drug_class("a thiazide diuretic", "thiazide|chlorthalidone|indapamide|metolazone")._replace(
    scope="Chlorthalidone, indapamide and metolazone count as thiazides."
)
BETA_BLOCKER = drug_class("a beta blocker", "metoprolol|atenolol|carvedilol|bisoprolol|propranolol|nebivolol")
NSAID = drug_class("an NSAID", "profen|proxen|oxicam|fenac|coxib|rolac|etodolac|indomethacin|sulindac|nabumetone")
NSAID_OR_ASPIRIN = drug_class("aspirin or an NSAID", f"aspirin|{NSAID.words}")
OPIOID = drug_class("an opioid", "codeine|codone|morph|fentanyl|tramadol|tapentadol|meperidine|methadone|buprenorphine")
BENZODIAZEPINE = drug_class("a benzodiazepine", "azepam|azolam|chlordiazepoxide|clorazepate")
SEROTONERGIC = drug_class("a serotonergic drug", "oxetine|sertraline|citalopram|faxine|triptyline|trazodone|triptan")
PENICILLIN = drug_class("a penicillin", "cillin")
PROTON_PUMP_INHIBITOR = drug_class("a proton pump inhibitor", r"(?<!ipi)(?<!xpi)prazole")
THIOPURINE = drug_class("a thiopurine", "azathioprine|purine")
ANTICOAGULANT = drug_class("an anticoagulant", r"warfarin|parin\b|xaban\b|dabigatran|fondaparinux")
URATE_LOWERING = drug_class("allopurinol or febuxostat", "allopurinol|febuxostat")


def results_of(record: Record, lab: Lab) -> list[Json]:
    """Oldest first. A result in another unit is not this lab."""
    found = (result for code in lab.loinc for result in record.find("Observation", code))
    return sorted((result for result in found if _is_of(lab, result)), key=time_of)


def _is_of(lab: Lab, result: Json) -> bool:
    return "valueQuantity" in result and lab.covers(lab.loinc[0], unit(result))


def latest(record: Record, lab: Lab) -> float:
    """Raises IndexError if there is none."""
    return value(results_of(record, lab)[-1])


def current(record: Record, concept: Concept) -> list[Json]:
    """The patient's active problems, or active orders, that it covers."""
    covered = filter(concept.covers, record.of(concept.resource_type))
    return [found for found in covered if status_of(found) == "active"]


def allergies(record: Record, drugs: Concept) -> list[Json]:
    return list(filter(drugs.covers, record.of("AllergyIntolerance")))
