"""What a job that calls a language model reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

from throughline.errors import UnavailableError
from throughline.inference.llm.schemas import CallFailedError

# Receives the completed count and the total count.
type ProgressCallback = Callable[[int, int], None]


@dataclass
class JobResult:
    """The number of items that one run of a job completed, and why others stay pending."""

    count: int = 0
    problems: list[str] = field(default_factory=list)

    def add_failure(self, purpose: str, error: UnavailableError | CallFailedError) -> None:
        """Describe `error` in `problems`."""
        state = "is paused" if isinstance(error, UnavailableError) else "failed, and its work stays pending"
        self.problems.append(f"The job `{purpose}` {state}: {error}")
