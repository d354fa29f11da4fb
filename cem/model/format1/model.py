"""The network of format 1 behind the interface."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from cem.model.format1 import batches, calibration, forecast, loss, sampler
from cem.model.format1.features import moved
from cem.model.format1.network import Layers
from cem.model.interface import Forecast, Report, Windows
from cem.model.windows import Batcher
from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.totals import Totals
from tokenizer.timelines.vocabulary import Floats

_GRADIENT_FLOATS = 20_000_000  # of per-window gradients in one microbatch


class EventNetwork(Layers):
    def most_windows(self) -> int:
        return max(1, min(128, _GRADIENT_FLOATS // sum(weight.numel() for weight in self.trained_weights())))

    def positions(self, timelines: Timelines) -> Ints:
        return np.diff(timelines.offsets) - 1

    def collate(self, timelines: Timelines, windows: Windows) -> batches.Microbatch:
        return moved(batches.collate(timelines, windows, self.featurizer, self.shape), self.device)

    def window_losses(self, batch: batches.Microbatch) -> Tensor:
        return (torch.add(*loss.log_losses(self, batch)) * batch.weight).sum(1)

    def calibrate(self, totals: Totals, *, samples: int, max_events: int, report: Report = lambda done: None) -> None:
        calibration.calibrate_sampler(self, totals, samples, max_events, np.random.default_rng())

    @torch.inference_mode()
    def negative_log_likelihoods(self, timelines: Timelines) -> Floats:
        found = np.zeros(len(timelines.token))
        for windows in Batcher(timelines, self).all_windows(positions=4096):
            batch = self.collate(timelines, windows)
            counted, losses = batch.weight.cpu().numpy() > 0, torch.add(*loss.log_losses(self, batch))
            found[batches.rows_of(timelines, windows, self.shape)[counted] + 1] = losses.cpu().numpy()[counted]
        return found

    def forecasts(self, timelines: Timelines) -> Iterator[Forecast]:
        return forecast.forecasts(self, timelines)

    def _futures(self, prefixes: Timelines, max_events: Ints, random: np.random.Generator | None) -> Timelines:
        return sampler.continue_timelines(self, prefixes, max_events, random)

    def _calibrated(self, timelines: Timelines) -> Timelines:
        return sampler.with_calibrated_values(self, timelines)

    def sample(
        self,
        count: int,
        max_events: int,
        random: np.random.Generator,
        demographics: Floats | None = None,
        least_visits: int = 1,
    ) -> Iterator[Timelines]:
        return sampler.sample_timelines(self, count, max_events, random, demographics)
