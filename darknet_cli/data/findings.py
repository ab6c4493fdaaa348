"""What a check found: a count and a few examples of each kind of problem, however large the data set."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from darknet_cli.errors import DarknetError
from darknet_cli.formats.problems import WARNINGS, Kind, Problem

_EXAMPLES = 5


class Findings:
    def __init__(self) -> None:
        # Mistakes in the set-up, which leaving out files cannot mend.
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.counts: Counter[Kind] = Counter()
        self.hints: dict[Kind, str] = {}
        self._examples: defaultdict[Kind, list[str]] = defaultdict(list)

    def add(self, problem: Problem) -> None:
        self.counts[problem.kind] += 1
        if len(examples := self._examples[problem.kind]) < _EXAMPLES:
            examples.append(str(DarknetError(problem.detail, problem.path, problem.line)))

    @contextmanager
    def catching(self, fatal: bool = True) -> Iterator[None]:
        """Note an error in the block and go on, so that all mistakes are reported at once."""
        try:
            yield
        except DarknetError as error:
            if str(error) not in (messages := self.errors if fatal else self.warnings):
                messages.append(str(error))

    @property
    def file_errors(self) -> int:
        return sum(count for kind, count in self.counts.items() if kind not in WARNINGS)

    @property
    def error_count(self) -> int:
        return len(self.errors) + self.file_errors

    @property
    def warning_count(self) -> int:
        return len(self.warnings) + self.counts.total() - self.file_errors

    def lines(self) -> Iterator[str]:
        """The report. Errors come last, where a terminal leaves them in view."""
        yield from (f"warning: {message}" for message in self.warnings)
        for kind in sorted((kind for kind in Kind if self.counts[kind]), key=lambda kind: kind not in WARNINGS):
            count = self.counts[kind]
            yield f"{'warning' if kind in WARNINGS else 'error'}: {kind.title} ({count:,})"
            yield from (f"    {example}" for example in self._examples[kind])
            if count > _EXAMPLES:
                yield f"    and {count - _EXAMPLES:,} more"
            yield f"    Fix: {self.hints.get(kind, kind.remedy)}"
        yield from (f"error: {message}" for message in self.errors)
