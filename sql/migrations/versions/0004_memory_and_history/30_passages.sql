-- Commit messages, plans and errors inside long output now have passages of their own. The next ingest builds them.
INSERT INTO workspace_state SELECT 'outdated tool passages', 'true' WHERE EXISTS (SELECT FROM conversations);
