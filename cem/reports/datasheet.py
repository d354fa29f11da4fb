"""The public page beside a cohort. It is made from the model folder and the command's arguments alone."""

from collections import Counter
from collections.abc import Mapping, Sequence

from cem.model import shipped
from cem.pipeline.order import Order
from cem.reports.disclosure import released_codes
from cem.reports.render import render
from privacy_audit.claim import Claim
from tokenizer.extract.events import CLINICAL_KINDS, Kind
from tokenizer.timelines.vocabulary import Vocabulary


def datasheet(
    claim: Claim,
    vocabulary: Vocabulary,
    order: Order,
    *,
    conditions: Sequence[str] = (),
    name: str | None = None,
    parts: Mapping[str, Claim] = {},
    public_facts: bool = False,
) -> str:
    """`name` is that of a model in the package. The `vocabulary` has the tokens of the `parts` too."""
    starts = (start for each in (claim, *parts.values()) for start in each.started_from)
    credits = *map(shipped.credit_of, (name, *parts)), *(shipped.credit_of(each.name, each.weights) for each in starts)
    joined = [*([shipped.DEFAULT] if name == shipped.DEFAULT else []), *parts]
    codes = dict.fromkeys((token.kind, token.code) for token in vocabulary.tokens if token.kind in CLINICAL_KINDS)
    kinds = Counter(kind.replace("_", " ") for kind, _ in codes)
    return render(
        "datasheet.html",
        claim=claim,
        kinds=kinds,
        codes=released_codes(vocabulary),
        order=order,
        conditions=conditions,
        credits=list(dict.fromkeys(filter(None, credits))),
        is_shipped=name is not None,
        parts=parts,
        joining={part: shipped.JOINING[part] for part in joined},
        public_facts=public_facts,
        problems_end=Kind.CONDITION in vocabulary.endings,
        orders_end=Kind.MEDICATION_ORDER in vocabulary.endings,
        has_race=bool(vocabulary.race_shares),
    )
