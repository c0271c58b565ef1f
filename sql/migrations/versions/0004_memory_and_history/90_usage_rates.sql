-- The next ingest fills both columns, because the adapters' versions changed.
ALTER TABLE usage ADD cache_write_1h_tokens bigint NOT NULL DEFAULT 0, ADD service_tier text;
