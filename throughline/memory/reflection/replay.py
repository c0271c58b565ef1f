"""Derives statuses by replaying judgements and verdicts in chronological order, without database access."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class ReplayMemory:
    """The fields of a memory that a replay reads."""

    id: str
    at: datetime
    owner: str
    tool: str | None
    # Authored or approved by a user.
    by_person: bool
    pinned: bool
    expired: bool
    retracted_at: datetime | None
    # It was retracted while it was a proposal.
    is_rejected: bool = False
    # It is a line of a client's memory file. It retires no memory, and absorbs only other such lines.
    is_from_file: bool = False

    @property
    def precedence(self) -> tuple[bool, bool, bool]:
        """The sort key by which the survivor of a merge is chosen."""
        return not self.is_from_file, self.by_person, self.pinned


@dataclass(frozen=True)
class ReplayLink:
    """A judgement other than "compatible"."""

    earlier: str
    later: str
    label: str


@dataclass(frozen=True)
class ReplayVerdict:
    """A decision on which memory of a pair to keep. "undecided" keeps both, as an open conflict."""

    earlier: str
    later: str
    keep: str
    at: datetime
    # False for a direct supersession, which applies only to that memory's owner.
    settles_conflict: bool = True


@dataclass(frozen=True)
class DerivedStatus:
    """The status that a replay derives for one memory."""

    status: str = "active"
    # The id in `superseded_by`, `merged_into` or `retracted_with`.
    because_of: str | None = None
    ended_at: datetime | None = None


@dataclass
class ReplayResult:
    """The statuses and conflicts that a replay derives for a pool."""

    # A memory without an entry is active.
    statuses: dict[str, DerivedStatus] = field(default_factory=dict)
    # (earlier, later) pairs of active memories that cannot both hold.
    contradictions: set[tuple[str, str]] = field(default_factory=set)
    # (earlier, later) pairs in which a change made in one tool retired something said in another.
    supersessions: set[tuple[str, str]] = field(default_factory=set)


def replay_pool(
    memories: Sequence[ReplayMemory], links: Sequence[ReplayLink], verdicts: Sequence[ReplayVerdict]
) -> ReplayResult:
    """Derive a pool's statuses. `memories` must be in chronological order, and `links` in descending similarity."""
    return _Replay(memories, links, verdicts).run()


class _Replay:
    def __init__(
        self, memories: Sequence[ReplayMemory], links: Sequence[ReplayLink], verdicts: Sequence[ReplayVerdict]
    ) -> None:
        self._memories = {memory.id: memory for memory in memories}
        self._order = {memory.id: index for index, memory in enumerate(memories)}
        self._outcome = ReplayResult()
        self._statuses = self._outcome.statuses
        self._verdicts = [verdict for verdict in verdicts if {verdict.earlier, verdict.later} <= self._memories.keys()]
        self._verdict_pairs = {(verdict.earlier, verdict.later) for verdict in self._verdicts}
        self._links: dict[str, list[ReplayLink]] = defaultdict(list)
        for link in links:
            if link.label != "duplicate" or (link.earlier, link.later) not in self._verdict_pairs:
                self._links[link.later].append(link)
        self._claims = _find_connected_components(
            link for group in self._links.values() for link in group if link.label == "duplicate"
        )
        self._verdicts_by_claims: dict[tuple[str, str], list[ReplayVerdict]] = defaultdict(list)
        # For each claim whose supersession was undone, the time up to which no other memory supersedes it.
        self._restored_at: dict[str, datetime] = {}
        for verdict in self._verdicts:
            earlier_claim, later_claim = self._get_claim_id(verdict.earlier), self._get_claim_id(verdict.later)
            if verdict.keep == "undecided":
                self._restored_at[earlier_claim] = max(verdict.at, self._memories[verdict.later].at)
            else:
                self._verdicts_by_claims[earlier_claim, later_claim].append(verdict)
        self._duplicates: dict[str, list[str]] = defaultdict(list)
        self._conflict_pairs: list[tuple[str, str]] = []

    def run(self) -> ReplayResult:
        self._exclude_inactive()
        eligible = [memory for memory in self._memories.values() if memory.id not in self._statuses]
        eligible_ids = {memory.id for memory in eligible}
        events: list[tuple[datetime, int, int, ReplayMemory | ReplayVerdict]] = [
            (m.at, 0, self._order[m.id], m) for m in eligible
        ]
        events += [
            (max(verdict.at, self._memories[verdict.later].at), 1, index, verdict)
            for index, verdict in enumerate(self._verdicts)
            if verdict.keep in ("earlier", "later") and {verdict.earlier, verdict.later} <= eligible_ids
        ]
        for *_, event in sorted(events, key=lambda entry: entry[:3]):
            if isinstance(event, ReplayMemory):
                self._apply_memory(event, [link for link in self._links[event.id] if link.earlier in eligible_ids])
            else:
                self._apply_verdict(event)
        self._conflict_pairs += [
            (verdict.earlier, self._find_final_successor(verdict.later))
            for verdict in self._verdicts
            if verdict.keep == "undecided"
        ]
        for pair in self._conflict_pairs:
            one, other = sorted(map(self._get_survivor_id, pair), key=self._order.__getitem__)
            if one != other and one not in self._statuses and other not in self._statuses:
                self._outcome.contradictions.add((one, other))
        return self._outcome

    def _exclude_inactive(self) -> None:
        """Exclude retracted and expired memories, so that those they superseded become active again.

        A retraction also covers duplicates with the same owner.
        """
        retractions: dict[tuple[str, str], list[ReplayMemory]] = defaultdict(list)
        for memory in sorted(
            (m for m in self._memories.values() if m.retracted_at), key=lambda m: m.retracted_at or m.at
        ):
            retractions[self._get_claim_id(memory.id), memory.owner].append(memory)
        for memory in self._memories.values():
            latest_first = reversed(retractions.get((self._get_claim_id(memory.id), memory.owner), []))
            if memory.retracted_at:
                self._statuses[memory.id] = DerivedStatus("retracted")
            elif retraction := next((candidate for candidate in latest_first if _is_blocked(memory, candidate)), None):
                self._statuses[memory.id] = DerivedStatus("retracted", retraction.id)
            elif memory.expired:
                self._statuses[memory.id] = DerivedStatus("stale")

    def _apply_memory(self, memory: ReplayMemory, links: list[ReplayLink]) -> None:
        labels: dict[str, str] = {}
        for link in links:
            survivor = self._get_survivor_id(link.earlier)
            # An agent's paraphrase often adds claims, so a conflict with it is not a conflict with the user's memory.
            is_paraphrase = self._memories[survivor].by_person and not self._memories[link.earlier].by_person
            if link.label == "duplicate" or not is_paraphrase:
                labels.setdefault(survivor, link.label)
        for earlier, label in list(labels.items()):
            # A duplicate of a superseded memory conflicts with its successor, even if the classifier missed that pair.
            if label == "duplicate" and earlier in self._statuses:
                labels.setdefault(self._find_final_successor(earlier), "conflict")
        active_labels = {earlier: label for earlier, label in labels.items() if earlier not in self._statuses}
        replaced_any = False
        for earlier, label in active_labels.items():
            if label == "duplicate" or self._has_verdict(earlier, memory, label):
                continue
            if label == "change" and self._can_supersede(memory, earlier):
                self._mark_superseded(earlier, memory)
                replaced_any = True
            else:
                self._conflict_pairs.append((earlier, memory.id))
        duplicate_ids = [
            earlier
            for earlier, label in active_labels.items()
            if label == "duplicate"
            and not any((member_id, memory.id) in self._verdict_pairs for member_id in self._get_group_ids(earlier))
        ]
        if duplicate_ids:
            self._merge_duplicate(duplicate_ids[0], memory, keep_later=replaced_any)

    def _can_supersede(self, memory: ReplayMemory, earlier: str) -> bool:
        restored_at = self._restored_at.get(self._get_claim_id(earlier))
        if memory.is_from_file or (restored_at and memory.at <= restored_at):
            return False
        group = [self._memories[member] for member in self._get_group_ids(earlier)]
        is_user_owned = any(member.by_person or member.pinned for member in group)
        return (memory.by_person or not is_user_owned) and all(member.owner == memory.owner for member in group)

    def _has_verdict(self, earlier: str, memory: ReplayMemory, label: str) -> bool:
        """Return whether a verdict covers the pair. It covers duplicates up to its time; "both" has no time limit."""
        pair = (self._get_claim_id(earlier), self._get_claim_id(memory.id))
        verdicts = self._verdicts_by_claims.get(pair, [])
        if label == "conflict":
            verdicts = verdicts + self._verdicts_by_claims.get(pair[::-1], [])
        return any(
            verdict.keep == "both"
            or (
                (memory.at <= verdict.at or memory.id == verdict.later) and (label, verdict.keep) != ("change", "later")
            )
            for verdict in verdicts
        )

    def _mark_superseded(self, earlier: str, memory: ReplayMemory) -> None:
        self._statuses[earlier] = DerivedStatus("superseded", memory.id, memory.at)
        if memory.tool and any(
            self._memories[member_id].tool not in (None, memory.tool) for member_id in self._get_group_ids(earlier)
        ):
            self._outcome.supersessions.add((earlier, memory.id))

    def _merge_duplicate(self, earlier: str, memory: ReplayMemory, *, keep_later: bool) -> None:
        """Merge two duplicates.

        The earlier survives unless the later has a higher `precedence`, or an equal one and superseded another.
        """
        first = self._memories[earlier]
        is_stronger, is_weaker = memory.precedence > first.precedence, memory.precedence < first.precedence
        survivor, absorbed = (memory, first) if is_stronger or (keep_later and not is_weaker) else (first, memory)
        for member_id in [absorbed.id, *self._duplicates.pop(absorbed.id, [])]:
            ended_at = self._statuses[member_id].ended_at if member_id in self._statuses else memory.at
            self._statuses[member_id] = DerivedStatus("merged", survivor.id, ended_at)
            self._duplicates[survivor.id].append(member_id)

    def _apply_verdict(self, verdict: ReplayVerdict) -> None:
        earlier, later = self._get_survivor_id(verdict.earlier), self._get_survivor_id(verdict.later)
        winner, loser = (later, earlier) if verdict.keep == "later" else (earlier, later)
        if loser in self._statuses or self._find_final_successor(winner) == loser:
            return
        if not verdict.settles_conflict:
            owner = self._memories[verdict.earlier if verdict.keep == "later" else verdict.later].owner
            group = self._get_group_ids(loser)
            if others := [member_id for member_id in group if self._memories[member_id].owner != owner]:
                self._conflict_pairs.append((self._reassign_survivor(others), winner))
                loser = self._reassign_survivor([member_id for member_id in group if member_id not in others])
        # An earlier memory replaces a later one only through the verdict, so that is when the later one ends.
        replaced_at = self._memories[winner].at if verdict.keep == "later" else verdict.at
        self._statuses[loser] = DerivedStatus("superseded", winner, max(replaced_at, self._memories[loser].at))

    def _reassign_survivor(self, memory_ids: list[str]) -> str:
        """Make the first of `memory_ids` the merge survivor of the rest, and return it."""
        survivor, *duplicate_ids = memory_ids
        self._duplicates[survivor] = duplicate_ids
        self._statuses.pop(survivor, None)
        for member_id in duplicate_ids:
            self._statuses[member_id] = DerivedStatus("merged", survivor, self._statuses[member_id].ended_at)
        return survivor

    def _get_claim_id(self, memory_id: str) -> str:
        return self._claims.get(memory_id, memory_id)

    def _get_group_ids(self, survivor: str) -> list[str]:
        return [survivor, *self._duplicates.get(survivor, [])]

    def _get_survivor_id(self, memory_id: str) -> str:
        derived = self._statuses.get(memory_id)
        return derived.because_of if derived and derived.status == "merged" and derived.because_of else memory_id

    def _find_final_successor(self, memory_id: str) -> str:
        while (derived := self._statuses.get(memory_id)) and derived.because_of:
            memory_id = derived.because_of
        return memory_id


def _is_blocked(memory: ReplayMemory, retraction: ReplayMemory) -> bool:
    """Return whether `retraction` also retracts `memory`, its duplicate. The user may always state it again."""
    has_user_authority = memory.by_person or memory.pinned
    if retraction.is_rejected:
        # A proposal is often rejected because it is redundant, so this blocks only an agent's later repeats.
        return not has_user_authority and memory.at > retraction.at
    if has_user_authority and not (retraction.by_person or retraction.pinned):
        return False
    return not (memory.by_person and retraction.retracted_at is not None and memory.at > retraction.retracted_at)


def _find_connected_components(links: Iterable[ReplayLink]) -> dict[str, str]:
    """Map each linked memory id to the representative id of its connected component."""
    parents: dict[str, str] = {}

    def find_root(memory_id: str) -> str:
        while (parent := parents.setdefault(memory_id, memory_id)) != memory_id:
            parents[memory_id] = parents[parent]
            memory_id = parents[parent]
        return memory_id

    for link in links:
        parents[find_root(link.later)] = find_root(link.earlier)
    return {memory_id: find_root(memory_id) for memory_id in list(parents)}
