"""Connections, transactions, the private Postgres server, migrations and backups."""
