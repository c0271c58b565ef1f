-- A personal memory that was pushed without its conversation has no source on the server.
UPDATE pushed_memories SET is_direct = true
FROM memory_chunks m
WHERE m.id = memory_id AND m.personal
  AND NOT EXISTS (SELECT FROM pushed_conversations p WHERE p.conversation_id = m.conversation_id);
