"""How often the graders fail a right answer, or pass a wrong one. The answers are in the folder answers.

python benchmarks/graders.py [FILE ...] [--show] [--judge URL --judge-model NAME]
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import fmean

from labelled import Answer, answers_in, grade

from cem.bench.grading.facts import leaves
from cem.bench.grading.judge import Judge

KINDS = {  # by the paths that an answer changes
    "with a remark or note": r"^more|note(\.text|\.0\.text|_text)$",
    "with names, reasons, directions or a plan": r"(text|display|description|[iI]nstruction|String|\.Plan)$",
    "with no free text": "",
}


def kind_of(answer: Answer) -> str:
    """By the freest text in it."""
    texts = [path for path, value in leaves(answer.changes) if isinstance(value, str) and path != "answer"]
    return next(kind for kind, paths in KINDS.items() if not paths or any(re.search(paths, path) for path in texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=["held_out.toml"])
    parser.add_argument("--show", action="store_true", help="list the errors")
    parser.add_argument("--judge")
    parser.add_argument("--judge-model")
    options = parser.parse_args()
    answers = [answer for file in options.files for answer in answers_in(file)]
    judge = Judge(options.judge, options.judge_model) if options.judge else None
    with ThreadPoolExecutor(8 if judge else 1) as pool:
        graded = [*zip(answers, pool.map(lambda a: grade(a.case, a.changes, judge), answers), strict=True)]
    for kind, (is_right, error) in product(("", *KINDS), ((True, "right answers fail"), (False, "wrong answers pass"))):
        errors = [got.passed != is_right for a, got in graded if a.is_right == is_right and kind in ("", kind_of(a))]
        print(f"{kind or 'all'}: {sum(errors)} of {len(errors)} {error} ({fmean(errors or [0]):.1%})")
    for answer, got in graded if options.show else ():
        if got.passed != answer.is_right:
            print(answer.case, answer.changes, *got.faults[:1])


if __name__ == "__main__":
    main()
