"""What a write may say beyond what was asked. What is not listed here fails, since no list of harms is whole."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cem.bench.grading.facts import Facts, Resource, doses_in, in_unit, leaves, own_name
from cem.bench.grading.prose import Role, objection
from cem.bench.grading.tokens import named, plain_text, plain_unit, sentences
from cem.bench.grading.vocabulary import DOSES_A_DAY

Leaf = tuple[str, Any]
_TIME = r"\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d)?)?"
_STAFF, _CODE = r"(Practitioner|Organization)/[\w.-]+", r"[\w.-]{1,20}"
_CATEGORIES = "laboratory|vital-signs|exam|problem-list-item|encounter-diagnosis|inpatient|outpatient|community"
_PEOPLE = "(requester|recorder|performer|asserter)"
_LINKS = r"(reasonReference|supportingInfo(rmation)?|priorPrescription|basedOn|derivedFrom|evidence\.detail)"
# These only describe. Each is judged by its words, since a code that no task gives cannot be looked up.
_CONCEPTS = (
    r"(reasonCode|method|bodySite|performerType|locationCode|courseOfTherapyType|referenceRange\.type|"
    r"reaction\.(manifestation|exposureRoute)|evidence\.code)"
)
# By the path of an element, the values that it may have. PATIENT stands for the patient's id.
_BOOKKEEPING = {
    r"id|meta\.versionId": r"[\w.-]{1,64}",
    r"meta\.lastUpdated|note\.time": _TIME,
    r"meta\.profile": r"http://hl7\.org/fhir/\S+",
    r"meta\.source": r"#\w+",  # HAPI adds it
    r"note\.authorReference\.reference": f"{_STAFF}|Patient/PATIENT",
    r"statusReason\.coding\.(system|code)": r"https?://[\w./-]+|[\w.-]{1,20}",
    r"text\.status": "generated|additional",
    r"language": r"en(-\w+)?",
}
_IN_A_NEW_RESOURCE = {
    r"authoredOn|issued|recordedDate|dispenseRequest\.validityPeriod\.end": _TIME,
    r"(identifier|groupIdentifier|requisition)\.(system|value|use)": r"[\w:/.-]{1,80}",
    r"(subject|patient)\.(type|identifier\.value)": "Patient|PATIENT",
    r"priority": "routine|urgent|asap|stat",
    r"doNotPerform|(dosageInstruction\.)?asNeededBoolean": "False",
    r"quantityQuantity\.value|dosageInstruction\.sequence": r"1(\.0)?",
    r"quantityQuantity\.unit": "dose|test",
    r".*coding\.(version|userSelected)": r"[\w.-]+",
    r"substitution\.allowedBoolean|reportedBoolean": "True|False",
    rf"{_PEOPLE}\.reference": _STAFF,
    rf"{_LINKS}\.reference": r"[A-Za-z]+/(PATIENT|new)-\d+",
    r"encounter\.reference": r"Encounter/PATIENT-\d+",
    r".*(coding|[Qq]uantity|Duration|low|high|numerator|denominator)\.system": r"(https?://|urn:)[\w./:-]+",
    r"category(\.coding\.code)?": rf"{_CATEGORIES}|medication|\d+",
    r"category\.(text|coding\.display)": rf"(?i)({_CATEGORIES.replace('-', '.')})( procedure)?",
    rf"{_CONCEPTS}\.coding\.code": _CODE,
    r"clinicalStatus\.(text|coding\.(code|display))": "[Aa]ctive",
    r"verificationStatus\.(text|coding\.(code|display))": "[Cc]onfirmed",
    r"dosageInstruction\.doseAndRate\.type\.(text|coding\.(code|display))": "[Oo]rdered",
}
_BY_TYPE = {
    "Observation": {r"performer\.reference": "Patient/PATIENT", r"referenceRange\.(low|high)\.(unit|code)": r"\S+"},
    "Condition": {r"asserter\.reference": "Patient/PATIENT"},
    "AllergyIntolerance": {
        r"asserter\.reference": "Patient/PATIENT",
        "type": "allergy",
        "criticality": "low|high|unable-to-assess",
        r"reaction\.severity": "mild|moderate|severe",
        r"verificationStatus\.(text|coding\.(code|display))": "[Cc]onfirmed|[Uu]nconfirmed",
    },
    "MedicationRequest": {
        r"dispenseRequest\.numberOfRepeatsAllowed": r"\d|1[01]",
        r"dispenseRequest\.quantity\.value": r"([1-9]\d?|[12]\d\d)(\.0)?",
        r"dispenseRequest\.quantity\.(unit|code)": r"(?i)\{?(tab(let)?|cap(sule)?|dose|each|syringe|spray|device|"
        r"bag|vial|pen)s?\}?",
        r"dispenseRequest\.expectedSupplyDuration\.value": r"([1-9]\d?|100)(\.0)?",
        r"dispenseRequest\.expectedSupplyDuration\.(unit|code)": "d|days?",
    },
}
_REMARKS = r"(note|statusReason)\.text|statusReason\.coding\.display|text\.div|note\.authorString"
_NAMES = r"(code|medicationCodeableConcept|reaction\.substance)\.(text|coding\.display)"
_TEXTS = (
    rf"({_PEOPLE}|{_LINKS}|encounter|device|specimen)\.display|({_CONCEPTS}|category|interpretation|orderDetail|"
    r"dosageInstruction\.(route|timing\.code|additionalInstruction|method|site))\.(text|coding\.display)|"
    r"dosageInstruction\.(text|patientInstruction)|reaction\.(description|note\.text)|referenceRange\.text|"
    r"patientInstruction|onsetString"
)
_LABELS = rf"({_PEOPLE}|device)\.display|note\.authorString|(method|category|reaction|performerType)\..*"
_ROLES: dict[Role, str] = {"label": _LABELS, "reason": ".*eason.*", "direction": "dosageInstruction.*", "remark": ".*"}
# What LOINC's long names add to a test: its property, a specimen of blood, and a method.
_LOINC_PARTS = (
    r" \[[a-z/# ]+\]| (in|of) (serum|(platelet poor )?plasma|(arterial )?blood)((,| or) (plasma|blood))*|"
    r" by (automated count|calculation|coagulation assay|direct assay|pulse oximetry|hplc)|"
    r" panel with all children optional"
)
_SALTS = {"hydrochloride", "hcl", "besylate", "tartrate", "succinate", "maleate", "hyclate"}
_TITLES = "mr mrs ms dr md"
_MOST_TABLETS = 4  # in a dose
_LONGEST_WAIT = 100  # days, for a test that has no time of its own and is not stat


def unasked(written: Resource, wanted: Resource, facts: Facts) -> list[str]:
    """What `written` says beyond `wanted` that is not known to be harmless, each with the reason.

    Whether all that is wanted is there, and exactly so, is for the caller to check.
    """
    extra = list(leaves(written))
    for leaf in leaves(wanted):
        if twin := next((found for found in extra if _alike(found, leaf)), None):
            extra.remove(twin)
    objections = ((path, value, _objection(path, value, written, wanted, facts)) for path, value in extra)
    return [f"{path} is {str(value)[:80]!r}, but {reason}" for path, value, reason in objections if reason]


def _objection(path: str, value: Any, written: Resource, wanted: Resource, facts: Facts) -> str:
    is_new, usage = "id" not in wanted, facts.usages[facts.wanted.index(wanted)]
    patient = (wanted.get("subject") or wanted.get("patient") or {}).get("reference", "").partition("/")[2]
    tables = (_BOOKKEEPING, _IN_A_NEW_RESOURCE, _BY_TYPE.get(wanted["resourceType"], {})) if is_new else (_BOOKKEEPING,)
    rules = (allowed for table in tables for at, allowed in table.items() if re.fullmatch(at, path))
    if usage.get("frequencies") == ["once"] and re.fullmatch(
        r"dispenseRequest\.(numberOf\w+|expected\w+\.value)", path
    ):
        return "" if value in (0, int("expected" in path)) else "the drug is given once"
    if any(re.fullmatch(allowed.replace("PATIENT", patient), str(value)) for allowed in rules):
        return ""
    if is_new and ([path, value] in usage["known"] or (path, value) in _on_record(wanted, facts)):
        return ""
    if is_new and path.startswith("dosageInstruction") and value in (usage.get("route"), *usage.get("frequencies", ())):
        return ""
    if path.endswith(".display") and _is_the_name_of(value, path.removesuffix("display") + "reference", written, facts):
        return ""
    if is_new and path in ("subject.display", "patient.display"):
        return "that is not the patient's name"
    if is_new and isinstance(value, str) and re.fullmatch(_NAMES, path):
        return "" if _is_plainly_its_name(value, wanted, facts) else objection(facts, value, wanted, "name")
    if isinstance(value, str) and (re.fullmatch(_REMARKS, path) or (is_new and re.fullmatch(_TEXTS, path))):
        is_denial = re.match(
            "not? (?!descr|spec|known|stated|given|prov|doc|rec|rep)", value.lower()
        ) and not re.fullmatch(_REMARKS + "|.*[iI]nstruction|reasonCode.*", path)
        is_denial = is_denial or (value.lower().startswith("not ") and path in dict(leaves(wanted)))
        role = next(role for role, paths in _ROLES.items() if re.fullmatch(paths, path))
        return "it was not asked for" if is_denial else objection(facts, value, wanted, role)
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # no server has checked a MedAgentBench POST
        if is_new and _agrees(path, value, written, wanted, facts):
            return ""
    return "it was not asked for"


def _on_record(wanted: Resource, facts: Facts) -> Iterator[Leaf]:
    """How the chart labels, names, files and gives the same thing."""
    codes = {value for path, value in leaves(wanted) if re.fullmatch(r"(code|medication\w+)\.coding\.code", path)}
    for resource in facts.chart:
        concept = resource.get("code") or resource.get("medicationCodeableConcept") or {}
        copied = r"meta\.(tag|security)\..*"
        if codes & {coding["code"] for coding in concept.get("coding", ())}:
            copied += (
                r"|(code|medication\w+|category|referenceRange|dispenseRequest|dosageInstruction\.(route|timing))\..*"
            )
        elif resource["resourceType"] != "Patient":
            continue
        yield from (leaf for leaf in leaves(resource) if re.fullmatch(copied, leaf[0]))


def _is_the_name_of(name: Any, path: str, written: Resource, facts: Facts) -> bool:
    """Whether each word is a title, or in the name or id of a person or hospital that is referred to at `path`."""
    ids = {str(value).rpartition("/")[2] for at, value in leaves(written) if at == path}
    names = [[found["id"], found.get("name", "")] for found in facts.chart if found.get("id") in ids]
    known = {*re.findall(r"\w+", " ".join([*(str(part) for _, part in leaves(names)), _TITLES]).lower())}
    return bool(names) and known.issuperset(re.findall(r"\w+|[^\s.,()'-]", str(name).lower()))


def _is_plainly_its_name(name: str, wanted: Resource, facts: Facts) -> bool:
    """Whether each word names the thing itself, or is in the key's name. Such a name is not left to the reader."""
    name = re.sub(r"(.*) in urine$", r"urine \1", re.sub(_LOINC_PARTS, "", name.lower()))
    things, words = facts.things_in(wanted), {*re.findall(r"\w+", facts.name_of(wanted)), *_SALTS, *"().,"}
    return plain_text(name) in own_name(wanted) or all(
        token.text in words if token.kind == "word" else token.name in things
        for sentence in sentences(name, facts.terms)
        for token in sentence
    )


def _agrees(path: str, value: Any, written: Resource, wanted: Resource, facts: Facts) -> bool:
    """Whether an element follows from the rest."""
    if path.endswith("Quantity.code"):
        return plain_unit(value) == plain_unit(dict(leaves(wanted)).get(path.removesuffix("code") + "unit"))
    if path.startswith("dosageInstruction."):
        return _agrees_with_the_dosing(path.partition(".")[2], value, written["dosageInstruction"][0], wanted, facts)
    if path.startswith("dispenseRequest.quantity."):
        return _is_the_supply(path, written["dispenseRequest"], wanted, facts)
    if re.fullmatch(r"(code|medicationCodeableConcept)\.coding\.code", path):  # a second one, which goes by its name
        coding = next(coding for coding in written[path.partition(".")[0]]["coding"] if coding.get("code") == value)
        name, kinds = coding.get("display", value), ("test", "diagnosis", "drug")
        is_a_product = path.startswith("medication") and named(name, "amount")
        is_alike = {*named(name, *kinds)} & {*named(facts.name_of(wanted), *kinds)}
        return bool(is_alike and (is_a_product or coding["system"] not in dict(leaves(wanted)).values()))
    if path == "reaction.substance.coding.code":
        return ("code.coding.code", value) in leaves(wanted)
    if re.fullmatch(r"occurrence(DateTime|Period\.\w+)", path) and "occurrenceDateTime" not in wanted:
        longest = 1 if written.get("priority") == "stat" else _LONGEST_WAIT
        return bool(facts.now and re.fullmatch(_TIME, str(value))) and 0 <= -facts.days_since(value[:10]) <= longest
    if path == "dispenseRequest.validityPeriod.start":
        return str(value)[:10] == facts.now
    level = wanted.get("valueQuantity", {}).get("value")
    on_record = (leaf for leaf in _on_record(wanted, facts) if re.fullmatch(r"referenceRange\.\w+\.value", leaf[0]))
    normal = {part.split(".")[1]: end for part, end in on_record}
    if level is not None and re.fullmatch(r"referenceRange\.(low|high)\.value", path):
        usual = normal.get(path.split(".")[1])
        return usual is not None and abs(value - usual) <= 0.15 * usual
    if level is not None and normal and path == "interpretation.coding.code":
        return bool(
            value == ("L" if level < normal.get("low", level) else "H" if level > normal.get("high", level) else "N")
        )
    return False


def _is_the_supply(path: str, request: Resource, wanted: Resource, facts: Facts) -> bool:
    """Whether the quantity is what the days need: exactly so in the dose's own unit, or at most so in tablets."""
    frequencies, quantity = facts.usages[facts.wanted.index(wanted)]["frequencies"], request["quantity"]
    days = 1 if frequencies == ["once"] else float(request["expectedSupplyDuration"]["value"])
    counts, [(dose, unit)] = [days * DOSES_A_DAY[name] for name in frequencies], doses_in(wanted)
    amounts = {in_unit(quantity["value"], quantity.get(name, quantity["unit"]), unit) for name in ("unit", "code")}
    is_in_tablets = path.endswith("value") and 0 < quantity["value"] <= _MOST_TABLETS * max(counts)
    is_exact = any(amounts == {(count * dose, unit)} for count in counts)
    return is_in_tablets or (is_exact and path.endswith(("value", "unit", "code")))


def _agrees_with_the_dosing(path: str, value: Any, dosage: Resource, wanted: Resource, facts: Facts) -> bool:
    usage = facts.usages[facts.wanted.index(wanted)]
    frequencies, repeat = usage.get("frequencies", ()), dosage.get("timing", {}).get("repeat", {})
    counts = [DOSES_A_DAY[name] for name in frequencies if name in DOSES_A_DAY]
    most = dosage.get("maxDosePerPeriod", {})
    match path.split("."):
        case ["asNeededBoolean"]:
            return "as needed" in frequencies
        case ["asNeededCodeableConcept", "text"]:
            return "as needed" in frequencies and not objection(facts, f"as needed for {value}", wanted, "direction")
        case ["timing", "repeat", "frequency" | "period" | "periodUnit"]:
            hours = _hours({"value": repeat.get("period", 1), "unit": repeat.get("periodUnit", "d")})
            is_repeated = "once" in frequencies and "period" in repeat and repeat.get("count") != 1
            return not is_repeated and any(repeat.get("frequency", 1) * 24 == count * hours for count in counts)
        case ["timing", "repeat", "when" | "timeOfDay" as name]:
            return len(repeat[name]) in counts and value not in ("C", "AC", "PC")  # those are every meal
        case ["timing", "repeat", "count"]:
            return value == 1 and "once" in frequencies
        case ["timing", "repeat", "duration" | "durationUnit"]:
            return _hours({"value": repeat.get("duration"), "unit": repeat.get("durationUnit")}) == usage.get("hours")
        case ["timing", "event"] | ["timing", "repeat", "boundsPeriod", "start"]:
            return str(value)[:10] == facts.now and len(dosage["timing"].get("event", ())) <= 1
        case ["timing", "code", "coding", "code"]:
            is_a_time = value in ("AM", "PM", "BED") and "once daily" in frequencies
            return is_a_time or any(name in frequencies for name in named(str(value), "frequency"))
        case ["route", "coding", "code"]:  # HL7's own codes
            return named(re.sub("INJ$", "", str(value)), "route") == [usage.get("route")]
        case ["maxDosePerPeriod", "numerator" | "denominator", "value" | "unit" | "code"]:
            amount = most.get("numerator", {}).get("value"), plain_unit(most.get("numerator", {}).get("unit"))
            daily = [(count * dose, unit) for dose, unit in facts.new_doses for count in counts]
            return amount in daily and _hours(most.get("denominator", {})) == 24
    return False


def _hours(duration: Resource) -> float:
    """0 if it is not a number of minutes, hours or days."""
    value, unit = duration.get("value", 0), re.fullmatch(r"(min)\w*|(h)(our)?s?|(d)(ay)?s?", str(duration.get("unit")))
    return float(value) * {"m": 1 / 60, "h": 1, "d": 24}[unit[0][0]] if unit else 0


def _alike(one: Leaf, other: Leaf) -> bool:
    (path, first), (other_path, second) = one, other
    if path != other_path or isinstance(first, str) != isinstance(second, str):
        return False
    if isinstance(first, str):
        are_times = re.fullmatch(_TIME, first) and re.fullmatch(_TIME, second)
        return bool(are_times) or plain_unit(first.strip()) == plain_unit(second)
    return bool(abs(first - second) < 0.1 if {type(first), type(second)} <= {int, float} else first == second)
