"""Projects, sources, conversations, messages and the search index."""

from pgvector.sqlalchemy import HALFVEC
from sqlalchemy import REAL, BigInteger, Boolean, Integer, LargeBinary, SmallInteger, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from throughline.db.tables import TIMESTAMPTZ, define_table

owners = define_table("owners", id=Text, name=Text)
projects = define_table(
    "projects",
    id=Text,
    identity=Text,
    has_remote=Boolean,
    owner_id=Text,
    name=Text,
    renamed=Boolean,
    excluded=Boolean,
    merged_into=Text,
    exclusion_rule=Boolean,
    rename_followed=Boolean,
)
project_directories = define_table(
    "project_directories",
    id=Text,
    owner_id=Text,
    project_id=Text,
    path=Text,
    certainty=SmallInteger,
    created_ns=BigInteger,
    fingerprint=Text,
    root_commit=Text,
)
sources = define_table(
    "sources",
    id=Text,
    tool=Text,
    path=Text,
    stamp=Text,
    adapter_version=Integer,
    bookmark=Text,
    read_at=TIMESTAMPTZ,
    messages_seen=BigInteger,
    problems=ARRAY(Text),
    unknown_records=JSONB,
    failures=Integer,
    withheld=Boolean,
    problem_codes=ARRAY(Text),
)
conversations = define_table(
    "conversations",
    id=Text,
    owner_id=Text,
    tool=Text,
    native_id=Text,
    within=Text,
    source_id=Text,
    project_id=Text,
    team_may_read=Boolean,
    cwd=Text,
    branch=Text,
    tool_title=Text,
    derived_title=Text,
    model_title=Text,
    tone=Text,
    title=Text,
    declared_parent_id=Text,
    declared_relation=Text,
    copied_from_id=Text,
    parent_id=Text,
    relation=Text,
    started_at=TIMESTAMPTZ,
    ended_at=TIMESTAMPTZ,
    message_count=Integer,
    passage_count=Integer,
    term_count=BigInteger,
    next_position=Integer,
    deduplicated_position=Integer,
    embedded_position=Integer,
    extracted_position=Integer,
    titled_position=Integer,
    written_at=TIMESTAMPTZ,
    llm_extracted_position=Integer,
)
messages = define_table(
    "messages",
    conversation_id=Text,
    position=Integer,
    id=Text,
    kind=Text,
    at=TIMESTAMPTZ,
    at_guessed=Boolean,
    gone=Boolean,
    digest=BigInteger,
    shared=Boolean,
    key=Text,
    tool_name=Text,
    call_id=Text,
    action=Text,
    files=ARRAY(Text),
    exit_code=BigInteger,
    failed=Boolean,
    text=Text,
    origin=Text,
    rewound=Boolean,
)
copies = define_table(
    "copies", conversation_id=Text, message_id=Text, position=Integer, at=TIMESTAMPTZ, canonical_conversation_id=Text
)
usage = define_table(
    "usage",
    conversation_id=Text,
    id=Text,
    key=Text,
    shared=Boolean,
    model=Text,
    at=TIMESTAMPTZ,
    input_tokens=BigInteger,
    cached_tokens=BigInteger,
    cache_write_tokens=BigInteger,
    output_tokens=BigInteger,
    repeated=Boolean,
)
tombstones = define_table(
    "tombstones",
    owner_id=Text,
    kind=Text,
    id=Text,
    span_length=Integer,
    span_digest=Text,
    at=TIMESTAMPTZ,
    pushed=Boolean,
)
passages = define_table(
    "passages",
    conversation_id=Text,
    position=Integer,
    piece=Integer,
    start=Integer,
    stop=Integer,
    at=TIMESTAMPTZ,
    term_count=Integer,
    kind=Text,
    terms=ARRAY(Integer),
    frequencies=LargeBinary,
)
common_terms = define_table("common_terms", term=Integer, share=REAL)
workspace_state = define_table("workspace_state", name=Text, value=JSONB)
visible_projects = define_table("visible_projects", id=Text)
visible_conversations = define_table(
    "visible_conversations",
    id=Text,
    owner_id=Text,
    tool=Text,
    native_id=Text,
    within=Text,
    source_id=Text,
    project_id=Text,
    team_may_read=Boolean,
    cwd=Text,
    branch=Text,
    tool_title=Text,
    derived_title=Text,
    model_title=Text,
    tone=Text,
    title=Text,
    declared_parent_id=Text,
    declared_relation=Text,
    copied_from_id=Text,
    parent_id=Text,
    relation=Text,
    started_at=TIMESTAMPTZ,
    ended_at=TIMESTAMPTZ,
    message_count=Integer,
    passage_count=Integer,
    term_count=BigInteger,
    next_position=Integer,
    deduplicated_position=Integer,
    embedded_position=Integer,
    extracted_position=Integer,
    titled_position=Integer,
    written_at=TIMESTAMPTZ,
    llm_extracted_position=Integer,
)
passage_vectors = define_table(
    "passage_vectors",
    conversation_id=Text,
    position=Integer,
    piece=Integer,
    at=TIMESTAMPTZ,
    kind=Text,
    model=Text,
    vector=HALFVEC,
)
conversation_vectors = define_table(
    "conversation_vectors", conversation_id=Text, model=Text, vector_count=Integer, vector=HALFVEC
)
excluded_projects = define_table("excluded_projects", id=Text)
