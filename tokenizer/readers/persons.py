"""Makes one person of charts with one record number, one id in two spellings, or one name, birth and contact.

The guarantee is for a person, under every id that the extract shows to be theirs. Two charts are judged by what they
both say, so no third can join or part them; where they leave a doubt, the extract is refused.
"""

import re
from collections import Counter
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import polars as pl
from scipy.cluster.hierarchy import DisjointSet

from tokenizer.errors import InputError
from tokenizer.extract import parts
from tokenizer.extract.events import ALIAS_SCHEMA, SEX_CODES, Extract, Kind, in_order, of_kind
from tokenizer.extract.skipped import Skipped
from tokenizer.extract.split import only_of
from tokenizer.readers.local_terms import LocalTerms
from tokenizer.readers.texts import whole_numbers
from tokenizer.readers.tidy import tidy

# What people type where they have no number, once marks and leading zeros are gone.
_PLACEHOLDERS = "|".join(f"{digit}{{7,}}" for digit in range(1, 9)) + "|9{3,}|1234567890?|987654321|x+|0*"
_PLACEHOLDERS += "|na|nk|none|null|nil|unk|unknown|missing|pending|temp|tbd|test|redacted|masked|removed|notavailable"
_PLACEHOLDER_NAMES = r"\b(?:doe|baby|infant|twin|test|patient|unknown|anonymous|redacted|masked|removed|name)\b"
_NUMBER, _SPELLING, _NAME = "number", "spelling", "name"  # what ties charts together


class _Chart(NamedTuple):
    born: object
    sex: str | None
    names: frozenset[str]


def one_chart_each(extract: Extract, terms: LocalTerms) -> Extract:
    ties = (_shared_numbers(extract, terms), _spellings(extract, terms), _namesakes(extract, terms))
    shared = pl.concat(ties, how="diagonal").sort("place", "tie", pl.col("ids").list.first())
    if shared.is_empty():
        return extract
    charts = _charts(extract, shared["ids"].explode().unique())
    persons = DisjointSet(sorted(charts))
    for ids, tie, place in shared.iter_rows():
        is_many = len(ids) > terms.max_linked
        for one, other in ((ids[0], other) for other in ids[1:]) if is_many else combinations(ids, 2):
            verdict = None if is_many else _are_one(charts[one], charts[other], is_spelling=tie == _SPELLING)
            if verdict is None and not terms.join_shared_ids:
                raise _in_doubt(tie, place, len(ids))
            if verdict is not False:
                persons.merge(one, other)
    groups = [group for group in persons.subsets() if len(group) > 1]
    for group in () if terms.join_shared_ids else groups:
        pairs = combinations((charts[subject] for subject in group), 2)
        if len(group) > terms.max_linked or not all(_are_one(*pair, is_spelling=True) for pair in pairs):
            raise InputError(
                f"A chain of shared identifiers joins {len(group):,} patients, who differ or are more than max_linked; "
                "correct them or, if they are one person, set join_shared_ids = true in a file for --mapping."
            )
    return _joined(extract, {alias: min(group) for group in groups for alias in group}) if groups else extract


def comparable(numbers: pl.Series) -> pl.Series:
    """Without the case, marks and leading zeros that programs add or drop."""
    lowered = whole_numbers(numbers.str.normalize("NFKC")).str.to_lowercase()
    return lowered.str.replace_all(r"[\W_]", "").str.replace(r"^0+(.)", "$1")


def _shared_numbers(extract: Extract, terms: LocalTerms) -> pl.DataFrame:
    """The `ids` of those who share each number, and the `place` where it stands."""
    stated = pl.Series(terms.placeholder_ids, dtype=pl.String)
    number = pl.col("number")
    numbers = extract.numbers.filter(number != "-1", ~number.is_in(stated.implode()))
    numbers = numbers.with_columns(comparable(numbers["number"])).join(extract.patients, "subject_id", "semi")
    numbers = numbers.filter(pl.col("subject_id").n_unique().over("number") > 1)
    if numbers.is_empty():
        return _sharing(numbers, ["number"], _NUMBER, place=pl.col("source").last())
    stated = comparable(stated).implode()
    numbers = numbers.filter(
        ~number.str.contains(f"^(?:{_PLACEHOLDERS})$"),
        ~number.is_in(stated),
        ~comparable(numbers["issuer"]).is_in(stated),
    )
    place = pl.format("{} {}", "source", "place").sort_by("source", "place").last()
    return _sharing(pl.concat([numbers, _across_issuers(numbers)]), ["issuer", "number"], _NUMBER, place=place)


def _across_issuers(numbers: pl.DataFrame) -> pl.DataFrame:
    """A number without a system may be any system's, so the two also stand under an issuer of their own."""
    issuers, issuer = numbers.select("number", "issuer", "has_system").drop_nulls().unique(), pl.col("issuer")
    pairs = issuers.filter(has_system=False).join(issuers, "number")
    pairs = pairs.filter(issuer != pl.col("issuer_right"), pl.col("has_system_right") | (issuer == ""))
    pair = pl.concat_str(issuer, "issuer_right", separator="\n").alias("pair")
    right = pairs.select("number", pair, issuer="issuer_right", has_system="has_system_right")
    sides = pl.concat([pairs.select("number", pair, "issuer", "has_system"), right])
    return numbers.join(sides, ["issuer", "has_system", "number"]).with_columns(issuer="pair").drop("pair")


def _spellings(extract: Extract, terms: LocalTerms) -> pl.DataFrame:
    trimmed = pl.col("subject_id").str.normalize("NFKC").str.strip_chars()
    spelled = extract.patients.with_columns(plain=trimmed if terms.case_sensitive_ids else trimmed.str.to_lowercase())
    return _sharing(spelled.filter(pl.col("plain").is_duplicated()), ["plain"], _SPELLING)


def _namesakes(extract: Extract, terms: LocalTerms) -> pl.DataFrame:
    """A few strangers may share a name and a birthday, but not a phone or an address as well."""
    text, name, stated = pl.col("text"), pl.col("name"), [written.lower() for written in terms.placeholder_ids]
    names = extract.identifiers.filter(pl.col("kind") == "name", ~text.str.to_lowercase().is_in(stated))
    names = names.select("subject_id", name=text.str.to_lowercase().str.extract_all(r"\w+").list.sort().list.join(" "))
    names = names.unique().filter(name.is_duplicated(), name.str.contains(" "), ~name.str.contains(_PLACEHOLDER_NAMES))
    if names.is_empty():
        return _sharing(names, ["name"], _NAME)
    births = (part.filter(of_kind(Kind.BIRTH)) for part in only_of(extract.parts, names["subject_id"].unique()))
    births = (part.select("subject_id", born=pl.col("time").dt.date()) for part in births)
    names = names.join(pl.concat(births), "subject_id")
    # A date that gives only the year or the month is read as its first day.
    many = names.filter(pl.len().over("name", "born") > terms.max_linked, pl.col("born").dt.day() > 1)
    contacts = extract.identifiers.filter(pl.col("kind").is_in(["contact", "address"])).join(names, "subject_id")
    contacts = contacts.with_columns(comparable(contacts["text"])).filter(~text.str.contains(f"^(?:{_PLACEHOLDERS})$"))
    return pl.concat([_sharing(many, ["name", "born"], _NAME), _sharing(contacts, ["name", "born", "text"], _NAME)])


def _sharing(rows: pl.DataFrame, keys: list[str], tie: str, **more: pl.Expr) -> pl.DataFrame:
    groups = rows.group_by(keys).agg(ids=pl.col("subject_id").unique().sort(), **more)
    return groups.filter(pl.col("ids").list.len() > 1).select("ids", pl.lit(tie).alias("tie"), *more)


def _charts(extract: Extract, ids: pl.Series) -> dict[str, _Chart]:
    born = pl.col("time").filter(of_kind(Kind.BIRTH)).dt.date().min()
    sex = pl.col("code").filter(of_kind(Kind.SEX), pl.col("code") != SEX_CODES["unknown"]).min()
    facts = pl.concat(part.group_by("subject_id").agg(born, sex) for part in only_of(extract.parts, ids))
    names = extract.identifiers.filter(kind="name").group_by("subject_id").agg("text")
    return {
        subject: _Chart(
            born, sex, frozenset(" ".join(sorted(re.findall(r"\w\w+", name.lower()))) for name in named or ())
        )
        for subject, born, sex, named in facts.join(names, "subject_id", "left").iter_rows()
    }


def _are_one(one: _Chart, other: _Chart, *, is_spelling: bool) -> bool | None:
    """None in doubt. One difference may be a slip or a marriage, so strangers differ twice and agree in nothing."""
    birth, sex = (mine == theirs if mine and theirs else None for mine, theirs in zip(one[:2], other[:2], strict=True))
    name = not one.names.isdisjoint(other.names) if one.names and other.names else None
    differences = (birth, sex, name).count(False)
    if (birth and name) or ((birth or name or is_spelling) and not differences):
        return True
    return False if differences > 1 and not (birth or name) else None


def _in_doubt(tie: str, place: str | None, count: int) -> InputError:
    doubt, joining = "and the charts leave in doubt whether they are one person", "join_shared_ids = true if they are"
    if tie == _NAME:
        return InputError(
            f"{count:,} patients have one name and date of birth, {doubt}; in a file for --mapping, set {joining}, or "
            "else list the name under placeholder_ids."
        )
    if tie == _SPELLING:
        return InputError(
            f"{count:,} patients have ids that differ only in case or spaces, {doubt}; in a file for --mapping, set "
            f"{joining}, or else case_sensitive_ids = true."
        )
    return InputError(
        f"{place}, has an identifier that {count:,} patients share, {doubt}; in a file for --mapping, set {joining}, "
        "or else list the number, its system or its column under placeholder_ids."
    )


def _joined(extract: Extract, person_of: dict[str, str]) -> Extract:
    subject, persons = pl.col("subject_id"), pl.Series(list(set(person_of.values()))).implode()
    names = pl.DataFrame({"subject_id": list(person_of), "person": list(person_of.values())})
    left_out = Skipped()  # apart, since the events that it keeps are counted already

    def renamed(table: pl.DataFrame) -> pl.DataFrame:
        named = table.join(names, "subject_id", "left")
        return named.with_columns(subject_id=pl.coalesce("person", subject)).drop("person")

    def merged(part: pl.DataFrame) -> pl.DataFrame:
        is_joined = subject.is_in(persons)
        return in_order(pl.concat([part.filter(~is_joined), tidy(part.filter(is_joined), left_out)]))

    sizes = renamed(extract.patients).group_by("subject_id").agg(len=pl.col("events").sum())
    events = parts.spooled(parts.regrouped(extract.parts.map(renamed), sizes, extract.parts.scratch).map(merged))
    extract.skipped.update(left_out)
    former = names.filter(subject != pl.col("person")).select(subject_id="person", alias=subject)
    aliases = pl.concat([renamed(extract.aliases), former.cast(ALIAS_SCHEMA)])
    training_ids = extract.training_ids
    if training_ids is not None:  # a person with a chart on the held-out side is held out
        training_ids -= {person for alias, person in person_of.items() if alias not in training_ids}
    linked = Counter(extract.linked) + Counter(Counter(person_of.values()).values())
    return replace(
        extract,
        parts=events,
        identifiers=renamed(extract.identifiers).unique(),
        training_ids=training_ids,
        linked=dict(sorted(linked.items())),
        aliases=aliases,
    )
