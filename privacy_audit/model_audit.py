"""The first part of the gate, at the end of training. All or nothing."""

from privacy_audit.check import Check
from privacy_audit.claim import Claim, check_claim
from privacy_audit.phi import find_in_token
from tokenizer.vocabulary import Vocabulary


def audit_model(vocabulary: Vocabulary, claim: Claim) -> list[Check]:
    """These checks read only what the model folder holds, so anyone who has the model can repeat them."""
    found = sorted(frozenset().union(*map(find_in_token, vocabulary.tokens)))
    detail = f"the pattern recognizers found {', '.join(found) or 'nothing'} in the vocabulary"
    return [*check_claim(claim), Check("phi", not found, detail)]
