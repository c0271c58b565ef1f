"""Accounts, teams, roles and the state of pushes."""

from sqlalchemy import BigInteger, Boolean, Integer, LargeBinary, Text

from throughline.db.tables import TIMESTAMPTZ, define_table

accounts = define_table("accounts", id=Text, level=Text, password_hash=Text, created_at=TIMESTAMPTZ)
teams = define_table("teams", id=Text)
memberships = define_table("memberships", id=Text, member_id=Text, team_id=Text)
grants = define_table("grants", id=Text, team_id=Text, project_id=Text)
tokens = define_table(
    "tokens",
    id=Text,
    owner_id=Text,
    kind=Text,
    name=Text,
    digest=LargeBinary,
    created_at=TIMESTAMPTZ,
    last_used_at=TIMESTAMPTZ,
    expires_at=TIMESTAMPTZ,
)
sign_in_attempts = define_table("sign_in_attempts", name=Text, address=Text, at=TIMESTAMPTZ)
pushed_conversations = define_table(
    "pushed_conversations",
    conversation_id=Text,
    project_id=Text,
    position=Integer,
    in_flight=Integer,
    revision=Integer,
    pushed_revision=Integer,
    rewritten=Boolean,
)
pushed_memories = define_table(
    "pushed_memories", memory_id=Text, is_direct=Boolean, project_id=Text, version=BigInteger
)
pushed_verdicts = define_table("pushed_verdicts", id=Text, earlier_id=Text, later_id=Text, at=TIMESTAMPTZ)
received_uploads = define_table(
    "received_uploads", owner_id=Text, machine=Text, uploads=BigInteger, last_at=TIMESTAMPTZ
)
received_memories = define_table("received_memories", memory_id=Text)
roles = define_table("roles", id=Text, instructions=Text)
template_roles = define_table("template_roles", id=Text, template=Text, role_id=Text, tool=Text)
assignments = define_table("assignments", id=Text, project_id=Text, role_id=Text, tool=Text, member_id=Text)
