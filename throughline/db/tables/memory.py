"""Memories, their evidence, conflicts, the audit and language model jobs."""

from pgvector.sqlalchemy import VECTOR
from sqlalchemy import REAL, BigInteger, Boolean, Date, Integer, Numeric, SmallInteger, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from throughline.db.tables import TIMESTAMPTZ, define_table

audit = define_table(
    "audit",
    id=BigInteger,
    at=TIMESTAMPTZ,
    actor=Text,
    action=Text,
    entity=Text,
    entity_id=Text,
    owner_id=Text,
    project_id=Text,
    private=Boolean,
    changes=JSONB,
)
memory_chunks = define_table(
    "memory_chunks",
    id=Text,
    owner_id=Text,
    project_id=Text,
    personal=Boolean,
    conversation_id=Text,
    message_id=Text,
    tool=Text,
    pool=Text,
    category=Text,
    status=Text,
    author=Text,
    approved=Boolean,
    confidence=REAL,
    pinned=Boolean,
    text=Text,
    body=Text,
    tags=ARRAY(Text),
    terms=ARRAY(Integer),
    said_at=TIMESTAMPTZ,
    sequence=Integer,
    expires_at=TIMESTAMPTZ,
    ended_at=TIMESTAMPTZ,
    recorded_at=TIMESTAMPTZ,
    superseded_by=Text,
    merged_into=Text,
    retracted_at=TIMESTAMPTZ,
    retracted_with=Text,
    retraction_proposed=Boolean,
    reflected_in=Text,
    importance=SmallInteger,
    paths=ARRAY(Text),
    commands=ARRAY(Text),
    extractor=Text,
    question=Text,
)
evidence = define_table(
    "evidence", memory_id=Text, message_id=Text, conversation_id=Text, tool=Text, at=TIMESTAMPTZ, quote=Text
)
memory_versions = define_table(
    "memory_versions",
    id=BigInteger,
    memory_id=Text,
    replaced_at=TIMESTAMPTZ,
    was=JSONB,
    undone=Boolean,
    is_inherited=Boolean,
)
memory_vectors = define_table("memory_vectors", memory_id=Text, model=Text, embedding=VECTOR)
memory_uses = define_table("memory_uses", memory_id=Text, used_at=TIMESTAMPTZ)
judgements = define_table(
    "judgements",
    later_id=Text,
    earlier_id=Text,
    label=Text,
    confidence=REAL,
    judge=Text,
    similarity=REAL,
    is_local=Boolean,
)
doubtful_pairs = define_table(
    "doubtful_pairs",
    earlier_id=Text,
    later_id=Text,
    earlier_text=Text,
    later_text=Text,
    pool=Text,
    said_at=TIMESTAMPTZ,
    label=Text,
    confidence=REAL,
)
conflicts = define_table(
    "conflicts", id=Text, project_id=Text, kind=Text, state=Text, earlier_id=Text, later_id=Text, found_at=TIMESTAMPTZ
)
verdicts = define_table(
    "verdicts",
    id=Text,
    project_id=Text,
    earlier_id=Text,
    later_id=Text,
    keep=Text,
    proposed=Boolean,
    actor=Text,
    note=Text,
    at=TIMESTAMPTZ,
)
dirty_pools = define_table("dirty_pools", pool=Text)
job_failures = define_table(
    "job_failures", job=Text, subject_id=Text, conversation_id=Text, attempts=Integer, retry_at=TIMESTAMPTZ, reason=Text
)
message_projects = define_table("message_projects", conversation_id=Text, message_id=Text, project_id=Text)
model_spending = define_table(
    "model_spending",
    day=Date,
    purpose=Text,
    model=Text,
    calls=Integer,
    tokens=BigInteger,
    dollars=Numeric,
    unpriced_tokens=BigInteger,
)
model_health = define_table(
    "model_health",
    purpose=Text,
    settings=Text,
    last_success_at=TIMESTAMPTZ,
    failures=Integer,
    reason=Text,
    paused_until=TIMESTAMPTZ,
)
model_consents = define_table("model_consents", purpose=Text, recipient=Text, backlog_bytes=BigInteger)
extraction_batches = define_table(
    "extraction_batches",
    id=Text,
    owner_id=Text,
    project_id=Text,
    conversation_ids=ARRAY(Text),
    contents=JSONB,
    leased_until=TIMESTAMPTZ,
    submitted=Boolean,
)
