"""Caches what is derived from one conversation's messages or usage, so that a report reads only what has changed."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence

from throughline.db.session import Session

_MAX_CONVERSATION_COUNT = 20_000


class ConversationCache[T]:
    """Keeps, in this process, a list of items for each conversation. It is thread-safe.

    The database gives a conversation a new random `revision` whenever its messages or usage change. Callers read the
    revisions in their own scope, so an entry that is outdated, forgotten or another user's is never returned.
    """

    def __init__(self, read_items: Callable[[Session, list[str]], Iterable[tuple[str, T]]]) -> None:
        """`read_items` yields (conversation id, item) for the given ids. Items must not depend on other rows."""
        self._read_items = read_items
        self._entries: OrderedDict[str, tuple[int, list[T]]] = OrderedDict()
        self._lock = threading.Lock()

    def load_items(self, db: Session, revisions: Mapping[str, int]) -> dict[str, Sequence[T]]:
        """Return the items of each conversation in `revisions`, which maps ids to the revisions that `db` read."""
        items: dict[str, Sequence[T]] = {}
        with self._lock:
            for conversation_id, revision in revisions.items():
                if (entry := self._entries.get(conversation_id)) and entry[0] == revision:
                    self._entries.move_to_end(conversation_id)
                    items[conversation_id] = entry[1]
        if missing_ids := [conversation_id for conversation_id in revisions if conversation_id not in items]:
            loaded = group_items(missing_ids, self._read_items(db, missing_ids))
            # A conversation may have changed or left the scope since its revision was read.
            rows = db.execute("SELECT id, revision FROM conversations WHERE id = ANY (%s)", [missing_ids]).fetchall()
            with self._lock:
                self._entries |= {id_: (revision, loaded[id_]) for id_, revision in rows if revision == revisions[id_]}
                while len(self._entries) > _MAX_CONVERSATION_COUNT:
                    self._entries.popitem(last=False)
            items |= loaded
        return items


def group_items[T](conversation_ids: Iterable[str], pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    """Group the (conversation id, item) `pairs` by id, with a list for each of `conversation_ids`."""
    groups: dict[str, list[T]] = {conversation_id: [] for conversation_id in conversation_ids}
    for conversation_id, item in pairs:
        groups[conversation_id].append(item)
    return groups
