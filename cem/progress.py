"""Progress and warnings, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console

from tokenizer.progress import Advance

_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, *, shown: bool) -> None:
        self._console = Console(
            stderr=True, quiet=not shown, markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def say(self, text: str) -> None:
        self._console.print(text)

    def warn(self, *texts: str) -> None:
        for text in texts:
            self._console.print(f"Warning: {text}", style="yellow")

    @contextmanager
    def bar(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        """Yields a function that takes how much is done, and a note to show beside the time left."""
        if not self._console.is_terminal:
            yield self._lines(title, total, done)
            return
        from rich import progress as bars

        columns = (
            title,
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            "left",
            "{task.description}",
        )
        with bars.Progress(*columns, console=self._console) as bar:
            task = bar.add_task("", total=total, completed=done)
            yield lambda completed, note: bar.update(task, completed=completed, description=note)

    def _lines(self, title: str, total: int, done: int) -> Advance:
        """In a log a bar would show only once it is over."""
        began, printed = time.monotonic(), -float("inf")

        def advance(completed: int, note: str) -> None:
            nonlocal printed
            now = time.monotonic()
            if completed == total or now - printed >= _SECONDS_BETWEEN_LINES:
                printed = now
                left = timedelta(seconds=round((now - began) / max(completed - done, 1) * (total - completed)))
                self.say(f"{title} {completed}/{total}, {left} left {note}".rstrip())

        return advance
