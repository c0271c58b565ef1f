"""Evidence from memory and instruction files, and the results of checking memories against repositories."""

from sqlalchemy import Boolean, Integer, Text
from sqlalchemy.dialects.postgresql import ARRAY

from throughline.db.tables import TIMESTAMPTZ, define_table

memory_stores = define_table("memory_stores", id=Text, stamp=Text)
file_evidence = define_table(
    "file_evidence",
    memory_id=Text,
    path=Text,
    line=Integer,
    store_id=Text,
    kind=Text,
    tool=Text,
    loaded_by=ARRAY(Text),
    line_text=Text,
    quote=Text,
    is_summary=Boolean,
    origin_conversation_id=Text,
    removed_at=TIMESTAMPTZ,
)
removed_file_memories = define_table("removed_file_memories", memory_id=Text)
repository_checks = define_table("repository_checks", memory_id=Text, head=Text)
missing_references = define_table(
    "missing_references",
    memory_id=Text,
    id=Text,
    kind=Text,
    name=Text,
    removed_in=Text,
    removed_at=TIMESTAMPTZ,
    reviewed=Boolean,
)
