"""Registers pgvector's types on a connection when it first sends or receives a vector."""

from pgvector.psycopg import register_vector

from throughline.db.session import Session


def register_vector_types(db: Session) -> None:
    """Let `db` exchange `Vector` and `HalfVector` values.

    Registration imports NumPy and runs catalog queries, so connections that need no vectors skip it.
    """
    if not db.connection.adapters.types.get("halfvec"):
        register_vector(db.connection)
