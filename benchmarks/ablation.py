"""Trains the network with some terms left out, on one private vocabulary, and scores each on held-out patients.

    python benchmarks/ablation.py DATASET [--epochs N] [--no-privacy] [--public OTHER] [NAME[,NAME...] ...]

DATASET is a MEDS folder with its own split. A NAME is a file in cem/model/terms, and the default is each in turn.
A term that is left out also gives up its share of the clipped gradient. Each line is one run; `nothing` leaves all in.
With `--public`, every run starts from weights that were trained without noise on the cohort OTHER.
"""

import argparse
from collections.abc import Collection
from pathlib import Path

import numpy as np
from fidelity import read_split

from cem.model.folder import untrained_network
from cem.model.interface import Network
from cem.settings import Settings, default_settings
from cem.training.loop import Trainer
from cem.training.plan import make_plan
from tokenizer.discovery.budget import Budget
from tokenizer.discovery.draw import draw_vocabulary
from tokenizer.timelines.codec import encode


class Cohort:
    def __init__(self, dataset: Path, settings: Settings) -> None:
        (training, held_out), budget = read_split(dataset), Budget(epsilon=settings.epsilon, delta=settings.delta)
        self.vocabulary, census, _ = draw_vocabulary(training, budget)
        self.plan = make_plan(settings, census, budget.ledger, vocabulary=self.vocabulary)
        self.training, self.held_out = (
            encode(rows, self.vocabulary.tokens, np.random.default_rng()) for rows in (training, held_out)
        )

    def trained(self, left_out: Collection[str] = (), start: Network | None = None) -> Network:
        terms = self.plan.shape.terms
        if unknown := set(left_out) - set(terms):
            raise SystemExit(f"This model has no {', '.join(unknown)}; it has {', '.join(terms)}.")
        shape = self.plan.shape.model_copy(update={"terms": tuple(name for name in terms if name not in left_out)})
        trainer = Trainer(self.vocabulary, self.plan.model_copy(update={"shape": shape}), None, "cpu")
        if start:
            trainer.start_from(start)
        network = untrained_network(self.vocabulary, shape)
        network.load_state_dict(trainer.train(self.training, np.zeros(0, dtype=int), lambda _: None))
        return network


def main(options: argparse.Namespace) -> None:
    given = {name: getattr(options, name) for name in ("max_epochs", "no_privacy", "width", "layers")}
    settings = default_settings().model_copy(update=given)
    start = options.public and Cohort(options.public, settings.model_copy(update={"no_privacy": True})).trained()
    cohort = Cohort(options.dataset, settings)
    for names in options.names or ["nothing", *cohort.plan.shape.terms]:
        network = cohort.trained(set(names.split(",")) - {"nothing"}, start)
        loss = network.negative_log_likelihoods(cohort.held_out).sum() / len(cohort.held_out)
        print(f"Without {names}: log loss {loss:.2f} a patient", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--epochs", dest="max_epochs", type=float, default=default_settings().max_epochs)
    parser.add_argument("--no-privacy", action="store_true", help="train without noise, to see what a term could add")
    parser.add_argument("--width", type=int)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--public", type=Path, metavar="OTHER", help="a MEDS folder with none of DATASET's patients")
    main(parser.parse_intermixed_args())
