"""Alembic's entry point. `throughline.db.migrating` supplies the connection, and holds the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
with context.begin_transaction():
    context.run_migrations()
