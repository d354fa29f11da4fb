"""Cuts free text into sentences of tokens: names of things, claims that can be checked, and other words."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from cem.bench.grading.vocabulary import (
    ALIASES,
    CLASSES,
    DIAGNOSES,
    FREQUENCIES,
    INGREDIENTS,
    ROUTES,
    STATES,
    TESTS,
    UNITS,
)

NUMBER = r"(?<![\w.])(?:\d+(?:\.\d+)?|\.\d+)"
_ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {"half": 0.5, "a": 1, "an": 1, "zero": 0, "hundred": 100, "thousand": 1000}
_SPELLED |= {word: at for at, word in enumerate(f"{_ONES} eighteen nineteen".split(), 1)}
_SPELLED |= {word: 10 * at for at, word in enumerate(_TENS.split(), 2)}
_WORDS = "|".join(word for word in _SPELLED if len(word) > 2)
_COUNT = rf"(?:{NUMBER}|(?:{_WORDS})(?:(?<=ty)[ -](?:{_ONES.replace(' ', '|')})| hundred| thousand)?(?![a-z]))"
MONTHS = r"jan(uary)? feb(ruary)? mar(ch)? apr(il)? may june? july? aug(ust)? sep(t|tember)? oct(ober)? nov(ember)? "
MONTHS += "dec(ember)?"
_NOT_A_DAY = r"(?<!in may)(?<![^\d.]\d may)(?<![^\d.][0-3]\d may)(?<!of may)(?<!the may)(?<!since may)"
_MONTH = rf"(?!may{_NOT_A_DAY} [a-z])({MONTHS.replace(' ', '|')})"
RESULT_UNITS = r"%|kg(?:/m2)?|lbs?|pounds|c?m|in(?=ch)\w+|mm ?\[?hg\]?|[x\u00d7]? ?10[ ^e]?[369]/[um]?l|/min|bpm|fl|"
RESULT_UNITS += r"° ?[cf]|(?:ml|[mnu]?g|mcg|[um]mol|meq|i?u|k)/(?:[dmu]?l|g|mol|min)(?: ?(?:/|per )1\.73 ?m\^?2)?"
_DOSE_UNITS = r"mg|mcg|ug|g|(milli|micro)?grams?|milliequivalents?|meq|mmol|units?|u|iu|ml|tab(let)?s?|pills?|"
_DOSE_UNITS += r"cap(sule)?s?|vials?|puffs?|sprays?"
_NORMAL = r"(the |her |his |its )?(upper |lower )?(limit of )?(normal( limits| range)?|(reference )?(range|limit))"
_NORMAL += r"(?! (of|\(?\d|is \d))"
_TYPES = r"pa\w+nt|pract\w+|org\w+|obs\w*|cond\w+|enc\w+|\w+request|doc\w+|allergy\w+|proc\w+|immun\w+"

# By kind and name. Of two patterns that match at one place, the earlier wins. Without a name, the text is the name.
_LEXICON = {
    "id": rf"(({_TYPES})/[a-z]?\d[\w-]*|[a-z]\d+-|doctor-)\d*[\w-]*|[a-z]\d\d(\.\w+|\d*)|"
    r"\d{3,}-\d(?![\d-])|\d{5,}(-\d+)*",
    "word": r"ckd.epi( \(?2021\)?)?|2021(?= (ckd|race|creatinine|eq))|covid.19|icd.10(.cm)?|type (2|ii)(?! d)|"
    r"f/u|d/[oc]|s/p|c/[wo]|r/o|h/o|w/o|n/a",
    "date": r"\d{4}-\d\d(-\d\d(t[\d:.+z-]+)?)?|\d\d?/\d\d?/(\d\d){1,2}|\d\d?/\d{4}|"
    r"(1[0-2]|0?[1-9])/[0-3]?\d(?![\d/]|\.\d)|(19|20)\d\d(?! ?(mg|u|/))|today|tonight|yesterday|overnight|"
    rf"this (morning|year|month|week)|last (night|year|month|week)|(\d\d?(st|nd|rd|th)? (of )?)?{_MONTH}"
    r"( \d\d?(st|nd|rd|th)?(?!\d|[.:]\d))?((,| of)? \d{4})?",
    "time": r"\d\d?:\d\d(:\d\d)?",
    "age": r"\d+([ -]years?[ -]old| ?y/?o| ?[fm](?![\w/^]))|aged?[ :]+\d+",
    "pressure": r"([5-9]|[12]\d)\d/\d{2,3}( ?mm ?hg)?",
    "stage": r"(stage g?|ckd ?g?|g)[1-5][ab]?",
    **{f"drug {name}": pattern for name, pattern in ALIASES.items()},
    "drug": INGREDIENTS,
    **{f"drug {members}": pattern for pattern, members in CLASSES.items()},
    **{f"diagnosis {name}": pattern for name, pattern in DIAGNOSES.items()},
    **{f"state {name}": pattern for name, pattern in STATES.items()},
    **{f"test {name}": pattern for name, pattern in TESTS.items()},
    **{f"route {name}": pattern for name, pattern in ROUTES.items()},
    **{f"frequency {name}": pattern for name, pattern in FREQUENCIES.items()},
    "amount": rf"{_COUNT}( an?)?[ -]?({_DOSE_UNITS})(?!/([dmu]?l|g|mol)\b|(?<=ml)/min)"
    r"( ?(/|per |an )(h|hr|hour|kg|min\w*))?",
    "span": rf"half an hour|({_COUNT}(( ?[-\u2013] ?| to | or ){_COUNT})?[ -]?|an? )"
    r"(h|hrs?|hours?|min(ute)?s?|sec(ond)?s?|days?|weeks?|wks?|months?|mo|years?|yrs?)",
    "number": rf"(?!half){_COUNT}( ?({RESULT_UNITS})|x)?",
    "flag abnormal": rf"abnormal|(outside( of)?|out of) {_NORMAL}",
    "flag normal": rf"(high|low).normal|normal(i[sz]ed)?|wnl|unremarkable|(in|within|inside) {_NORMAL}|preserved|"
    r"(well.)?controlled|at (goal|target)",
    "flag high": rf"(?<=\()h(?=\))|high|elevat(ed|ion)|(above|over|exceeds) ({_NORMAL}|goal|target)",
    "flag low": rf"(?<=\()l(?=\))|low|impaired|(below|under) {_NORMAL}",
    "trend same": r"stable|steady|unchanged|flat|similar",
    "trend better": r"improv(ed|ing|ement)|recover(ed|ing)",
    "trend worse": r"worsen(ed|ing)|deteriorat\w+|worse",
    "trend up": r"rose|rise[ns]?|rising|(?<!follow.)up(ward)?(?! to date)|gain(ed)?|climb\w+|"
    r"(higher|heavier)(?! than \d)|increas(e|ed|ing)|raised|doubled",
    "trend down": r"fell|fall(en|ing)?|down(ward)?|los[st]|drop(ped)?|declin(e|ed|ing)|(lower|lighter)(?! than \d)|"
    r"decreas(e|ed|ing)|reduced|halved",
    "beyond over": r"above|over|exceed(s|ed|ing)?|(more|greater|higher) than|at least|[>≥]=?",
    "beyond under": r"below|under|(less|lower) than|short of|[<≤]=?",
    "person": r"s?he|her|his|him|mrs?|ms|(wo)?man|(fe)?male",
    "word ": r"n't|\w+?(?=n't)|\w+|\S",
}
_KINDS = [*_LEXICON]
_ANY = re.compile("|".join(rf"(?P<k{at}>{_LEXICON[kind]})(?:(?<!\w)|(?!\w)|(?=n't))" for at, kind in enumerate(_KINDS)))
_VALUE = rf"{NUMBER}(?: ?(?:mg|{RESULT_UNITS}))?"
_RESPELLINGS = {
    r"\b(e\.g|i\.e|vs|approx|mrs?|ms|dr)\.": r"\1",
    r"\b([bqt])\.([di])\.([ds])\b\.?": r"\1\2\3",
    r"\b([ap])\.([mo])\.": r"\1\2",
    r"\b(once|twice|times)-": r"\1 ",
    r"-times\b": " times",
    r"(?<=\w)'s\b|(?<=\d\d:\d\d) ?utc": "",
    "->": "→",
    rf"({_VALUE}) or (more|above|higher|greater|over)\b": r"≥ \1",
    rf"({_VALUE}) or (less|below|lower|under)\b": r"≤ \1",
}


class Token(NamedTuple):
    kind: str
    name: str  # of a class of drugs, the pattern of its members
    text: str
    number: float = 0
    margin: float = 0  # what the number may have been rounded by
    unit: str = ""


@lru_cache(maxsize=4096)
def _token(kind: str, name: str, text: str) -> Token:
    if kind not in ("number", "amount", "pressure", "span", "age"):
        return Token(kind, name, text)
    units = re.findall(r"[a-z]+/[a-z]+|[a-z]+|%", re.sub(r" ?(/|per |an )(h|kg|min).*|(?<=half) an ", " ", text))
    unit = plain_unit(next((unit for unit in units[::-1] if unit not in _SPELLED), ""))
    if digits := re.search(NUMBER, text):
        return Token(kind, name, text, float(digits[0]), 0.51 * 10.0 ** -len(digits[0].partition(".")[2]), unit)
    first, second = [*(_SPELLED[word] for word in re.findall(r"[a-z]+", text) if word in _SPELLED), 0, 0][:2]
    return Token(kind, name, text, first * second if second >= 100 else first + second * (first >= 20), 0.01, unit)


def plain_unit(unit: object) -> str:
    return UNITS.get(str(unit).lower(), str(unit).lower())


def has(pattern: str, text: str) -> bool:
    return bool(re.search(rf"(?<!\w)(?:{pattern})(?!\w)", text))


@lru_cache(maxsize=256)  # each checkpoint reads the same lines
def plain_text(text: str) -> str:
    """In lower case, and without Markdown or HTML."""
    text = unicodedata.normalize("NFKC", re.sub(r"(?<=[\d)])(?=[⁻⁰¹²³⁴-⁹])(?<![⁰¹²³⁴-⁹])", "^", text))
    text = re.sub(r"(?<=[\d)]) ?\* ?(?=[\d(])", " x ", text.lower())
    text = re.sub(r"</?(div|p|b|i|br|span|ul|li)\b[^>]*>|[*_`#]", " ", text).replace("10 x 3/", "10^3/")
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\N{GREEK SMALL LETTER MU}", "u")
    return re.sub(r"[ \t]+", " ", re.sub(r"(?<=\d),(?=\d{3})", "", text)).strip()


@lru_cache(maxsize=4096)  # a long chart has the same names many times
def _lexed(text: str) -> list[Token]:
    """A drug's salt, as in "losartan potassium", is no test."""
    found: list[Token] = []
    for match in _ANY.finditer(text):
        kind, _, name = _KINDS[int(str(match.lastgroup)[1:])].partition(" ")
        is_salt = found and found[-1].kind == "drug" and text[: match.start()].endswith(f"{found[-1].text} ")
        if not (is_salt and name in ("calcium", "sodium", "potassium", "phosphate")):
            found.append(_token(kind, name or match[0], match[0]))
    return found


def named(text: str, *kinds: str) -> list[str]:
    return [token.name for token in _lexed(text.lower()) if token.kind in kinds]


def sentences(text: str, terms: Mapping[str, str]) -> Iterator[list[Token]]:
    """`terms` are the chart's own names, each with its kind. They are cut out first."""
    names = "|".join(map(re.escape, sorted(terms, key=len, reverse=True))) or "(?!)"
    text = plain_text(text)
    for pattern, plain in _RESPELLINGS.items():
        text = re.sub(pattern, plain, text)
    for part in re.split(r"\n|(?<!^\d)[.!](?: |$)", text):
        pieces = enumerate(re.split(rf"(?<!\w)({names})(?!\w)", part.strip(" ->")))
        found = [[Token(terms[piece], piece, piece)] if at % 2 else _lexed(piece) for at, piece in pieces]
        if sentence := [token for tokens in found for token in tokens]:
            yield sentence
