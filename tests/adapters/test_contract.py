"""Checks the adapter contract against the store that tests/adapters/stores builds for each adapter."""

import json
import os
import re
from importlib import import_module
from importlib.metadata import entry_points

import msgspec
import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import CWD, PROMPT, REPLY, filter_by_type
from throughline_adapters import registry
from throughline_adapters.contract import Bookmark, Conversation, Machine, Message, Record, Source, Unreadable

MODULES = {
    entry.name: entry.module.split(".")[1]
    for entry in entry_points(group="throughline.adapters")
    if entry.module.startswith("throughline_adapters.")
}

pytestmark = pytest.mark.parametrize("tool", MODULES)


@pytest.fixture
def adapter(tool):
    return registry.adapter(tool)


@pytest.fixture
def home(tool, tmp_path):
    home = tmp_path / "Zoë's home"
    home.mkdir()
    import_module(f"tests.adapters.stores.{MODULES[tool]}").write_sample_store(home)
    return home


@pytest.fixture
def sources(adapter, home):
    """Discover the store's sources, or recognise them by content if the tool has no default directory."""
    discovered = [item for item in adapter.discover(Machine(home, {}, "linux")) if isinstance(item, Source)]
    discovered = discovered or [source for path in list_files(home) if (source := adapter.recognise(path))]
    assert discovered
    return discovered


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def read_all(adapter, sources):
    return [record for source in sources for record in adapter.read(source, None)]


def round_trip_bookmark(bookmark):
    return msgspec.json.decode(msgspec.json.encode(bookmark), type=Bookmark)


def get_contents(archive):
    return {
        native_id: (stored.about.cwd, stored.about.parent, list(stored.messages.values()), stored.usage)
        for native_id, stored in archive.conversations.items()
        if stored.messages
    }


def test_entry_point_name_matches_tool(tool, adapter):
    assert (adapter.tool, adapter.version >= 1) == (tool, True)


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_discover_finds_nothing_in_empty_home(adapter, tmp_path, platform):
    machine = Machine(tmp_path, {}, platform)

    assert list(adapter.discover(machine)) == []
    assert all(root.is_relative_to(tmp_path) for root in adapter.roots(machine))


def test_discovered_sources_are_under_roots(adapter, home):
    machine = Machine(home, {}, "linux")
    roots = adapter.roots(machine)

    assert not roots or all(any(map(item.path.is_relative_to, roots)) for item in adapter.discover(machine))


def test_read_returns_expected_conversation(adapter, home, sources):
    archive = Archive().add(read_all(adapter, sources))

    prompted = [stored for stored in archive.conversations.values() if PROMPT in stored.list_texts("prompt")]
    assert any(REPLY in stored.list_texts("reply") for stored in prompted)
    # A log that lives in the repository itself uses its directory as `cwd`.
    assert {stored.about.cwd for stored in prompted} <= {CWD, str(home), None}
    assert (archive.problems, archive.unknown) == ([], {})


def test_records_are_well_formed(adapter, sources):
    for source in sources:
        records = list(adapter.read(source, None))

        assert filter_by_type(records, Bookmark) in ([], records[-1:])
        for record in records:
            assert isinstance(record, Record)
            if not isinstance(record, Unreadable):
                msgspec.json.decode(msgspec.json.encode(record), type=type(record))
        for stored in Archive().add(records).conversations.values():
            assert stored.about.native_id
            assert stored.about.parent != stored.about.native_id
            assert stored.about.relation is None or stored.about.parent
            assert stored.about.relation != "subagent" or not stored.list_texts("prompt")
        for message in filter_by_type(records, Message):
            assert message.key
            assert message.kind.startswith("tool_") or message.text.strip()
            assert message.kind != "tool_call" or (message.tool_name and message.action)
            assert message.at is None or 1e9 < message.at < 4e9


def test_first_conversation_record_has_cwd(adapter, sources):
    records = read_all(adapter, sources)
    first = {header.native_id: header for header in reversed(filter_by_type(records, Conversation))}

    for native_id, stored in Archive().add(records).conversations.items():
        assert first[native_id].cwd or not stored.about.cwd


def test_read_is_idempotent(adapter, sources):
    for source in sources:
        records = list(adapter.read(source, None))
        bookmarks = [round_trip_bookmark(bookmark) for bookmark in filter_by_type(records, Bookmark)]
        resumed_records = list(adapter.read(source, bookmarks[-1] if bookmarks else None))

        assert list(adapter.read(source, None)) == records
        assert get_contents(Archive().add(records + resumed_records)) == get_contents(Archive().add(records))


def test_bookmark_contains_no_message_text(adapter, sources):
    serialized = json.dumps(msgspec.to_builtins(filter_by_type(read_all(adapter, sources), Bookmark)))

    assert PROMPT not in serialized
    assert REPLY not in serialized


def test_read_does_not_modify_store(adapter, home, sources):
    before = {path: path.read_bytes() for path in list_files(home)}

    read_all(adapter, sources)

    assert {path: path.read_bytes() for path in list_files(home)} == before


def test_incremental_reads_match_full_read(adapter, sources):
    for source in [source for source in sources if source.path.suffix == ".jsonl"]:
        content = source.path.read_bytes()
        expected = get_contents(Archive().add(adapter.read(source, None)))
        line_ends = [index for index, byte in enumerate(content) if byte == ord("\n")]
        archive, bookmark = Archive(), None
        for size in sorted({end + shift for end in line_ends for shift in (-9, 0, 1)} | {len(content)}):
            source.path.write_bytes(content[:size])
            records = try_read(adapter, source, bookmark)
            bookmark = next(map(round_trip_bookmark, filter_by_type(records, Bookmark)), bookmark)
            archive.add(records)

        assert omit_timestamps(get_contents(archive)) == omit_timestamps(expected)


def omit_timestamps(conversations):
    """Drop timestamps, which default to the file's mtime in formats that have none."""
    return {
        native_id: (cwd, parent, [(m.key, m.kind, m.text, m.exit_code) for m in messages], set(usage))
        for native_id, (cwd, parent, messages, usage) in conversations.items()
    }


def try_read(adapter, source, after=None):
    """Read `source`, converting an exception to `Unreadable` as ingest does."""
    try:
        return list(adapter.read(source, after))
    except Exception as error:
        return [Unreadable(source.path, repr(error))]


def test_corrupt_store_is_not_reported_as_blank(adapter, home, sources):
    for path in list_files(home):
        path.write_bytes(b"\x00\xff{ruined" * 40 + b"\n")

    for source in sources:
        records = try_read(adapter, source)

        assert not filter_by_type(records, Message)
        assert not any(bookmark.blank for bookmark in filter_by_type(records, Bookmark)) or filter_by_type(
            records, Unreadable
        )


def test_only_owning_adapter_recognises_store(tool, adapter, home, sources):
    others = [registry.adapter(other) for other in MODULES if other != tool]

    assert all(adapter.recognise(source.path) for source in sources)
    assert [(other.tool, path) for path in list_files(home) for other in others if other.recognise(path)] == []


def test_recognise_rejects_unrelated_files(adapter, tmp_path):
    unrelated_contents = [b"", b"{}", b"[]", b"null\n", b"[" * 5000, os.urandom(2000), b'{"type": "user", "id": 1}\n']
    for suffix in (".json", ".jsonl", ".jsonl.zst", ".db", ".zip", ".md"):
        for content in unrelated_contents:
            (path := tmp_path / f"stray{suffix}").write_bytes(content)

            assert adapter.recognise(path) is None
    assert adapter.recognise(tmp_path / "missing.jsonl") is None


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: re.sub(r'(?i)(tokens?\w*": ?\d+)(?=[,}])', r"\1.0", text).encode(),
    ],
    ids=["notepad", "powershell", "counts with a point"],
)
def test_reencoded_file_yields_same_messages(adapter, sources, save):
    for source in [source for source in sources if source.path.suffix in (".json", ".jsonl", ".md")]:
        expected = get_contents(Archive().add(adapter.read(source, None)))
        source.path.write_bytes(save(source.path.read_text()))

        assert adapter.recognise(source.path)
        assert omit_timestamps(get_contents(Archive().add(adapter.read(source, None)))) == omit_timestamps(expected)
