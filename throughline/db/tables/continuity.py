"""Injections, handoffs, tasks and cached file reads."""

from sqlalchemy import BigInteger, Boolean, Integer, LargeBinary, Text
from sqlalchemy.dialects.postgresql import JSONB

from throughline.db.tables import TIMESTAMPTZ, define_table

contexts = define_table(
    "contexts",
    conversation_id=Text,
    owner_id=Text,
    project_id=Text,
    tool=Text,
    cause=Text,
    begun_at=TIMESTAMPTZ,
    seen_at=TIMESTAMPTZ,
    briefed=Boolean,
)
injections = define_table(
    "injections",
    id=BigInteger,
    owner_id=Text,
    project_id=Text,
    conversation_id=Text,
    tool=Text,
    event=Text,
    at=TIMESTAMPTZ,
    tokens=Integer,
)
injected = define_table("injected", injection_id=BigInteger, place=Integer, part=Text, entity=Text, entity_id=Text)
hook_invocations = define_table(
    "hook_invocations", owner_id=Text, tool=Text, event=Text, count=BigInteger, last_at=TIMESTAMPTZ
)
handoffs = define_table(
    "handoffs",
    id=Text,
    owner_id=Text,
    project_id=Text,
    conversation_id=Text,
    reconstructed=Boolean,
    name=Text,
    author=Text,
    tool=Text,
    summary=Text,
    decisions=Text,
    open_items=Text,
    failing_command=Text,
    folder=Text,
    files=JSONB,
    status=Text,
    note=Text,
    saved_at=TIMESTAMPTZ,
    branch=Text,
    commits=Text,
    pull_requests=Text,
    last_test=Text,
    in_progress=Text,
)
checkpoints = define_table("checkpoints", conversation_id=Text, at=TIMESTAMPTZ)
tasks = define_table(
    "tasks",
    id=Text,
    owner_id=Text,
    project_id=Text,
    addressee=Text,
    author=Text,
    sender=Text,
    text=Text,
    attachments=Text,
    handoff_id=Text,
    status=Text,
    claimed_by=Text,
    claim_owner_id=Text,
    lease_until=TIMESTAMPTZ,
    claims=Integer,
    result=Text,
    result_attachments=Text,
    sent_at=TIMESTAMPTZ,
    finished_at=TIMESTAMPTZ,
)
file_reads = define_table(
    "file_reads",
    owner_id=Text,
    project_id=Text,
    reader_key=Text,
    file_id=Text,
    hash=Text,
    answer=Text,
    known_text=Text,
    credited=Boolean,
    at=TIMESTAMPTZ,
)
file_savings = define_table(
    "file_savings", owner_id=Text, reads=BigInteger, plain_tokens=BigInteger, sent_tokens=BigInteger
)
code_files = define_table(
    "code_files",
    project_id=Text,
    checkout_id=Text,
    path=Text,
    stamp=Text,
    hash=Text,
    term_count=Integer,
    terms=LargeBinary,
    frequencies=LargeBinary,
)
agent_writes = define_table("agent_writes", conversation_id=Text, owner_id=Text, entity=Text, entity_id=Text)
