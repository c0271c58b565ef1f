"""The counts and problems that an ingest returns."""

from collections import Counter
from dataclasses import dataclass, field

from throughline_adapters.contract import ProblemCode


@dataclass(frozen=True)
class SourceProblem:
    """A source or record that could not be read, with the reason."""

    path: str
    reason: str
    code: ProblemCode
    # None if no adapter recognises the path.
    tool: str | None = None


@dataclass
class IngestReport:
    """Counts the changes of an ingest, and lists its problems."""

    conversations_added: int = 0
    messages_added: int = 0
    own_calls_skipped: int = 0
    problems: list[SourceProblem] = field(default_factory=list)
    messages_changed: int = 0
    conversations_excluded: int = 0
    sources_found: int = 0
    sources_read: int = 0
    # By "tool: record type".
    unknown_records: dict[str, int] = field(default_factory=dict)
    # The paths in `problems` from which nothing was read.
    failed_paths: list[str] = field(default_factory=list)

    def add(self, other: IngestReport) -> None:
        """Add the counts and problems of `other`, except `sources_found`, to this report."""
        self.conversations_added += other.conversations_added
        self.messages_added += other.messages_added
        self.own_calls_skipped += other.own_calls_skipped
        self.problems += other.problems
        self.failed_paths += other.failed_paths
        self.messages_changed += other.messages_changed
        self.conversations_excluded += other.conversations_excluded
        self.sources_read += other.sources_read
        self.unknown_records = dict(Counter(self.unknown_records) + Counter(other.unknown_records))
