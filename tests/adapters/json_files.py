"""Writes and reads the small JSON stores of the adapters' tests."""

import json

from throughline_adapters.contract import Machine, Message

PROMPT = "Why does the importer skip rows?"
REPLY = "The header line was counted twice."
CWD = "/home/dev/code/ledger"
START = 1772442000000


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = value if path.suffix == ".jsonl" else [value]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def read_file(adapter, path, after=None):
    return list(adapter.read(adapter.recognise(path), after))


def read_home(adapter, home):
    return [record for source in adapter.discover(Machine(home, {}, "linux")) for record in adapter.read(source, None)]


def filter_by_type(records, record_type):
    return [record for record in records if isinstance(record, record_type)]


def list_texts_of_kinds(records, *kinds):
    return [message.text for message in filter_by_type(records, Message) if message.kind in kinds]
