-- Prompts and failures are a few percent of messages. Friction and the extraction backlog read all of them.
CREATE INDEX messages_prompts ON messages (conversation_id, position) WHERE kind = 'prompt';
CREATE INDEX messages_failures ON messages (conversation_id, position) WHERE failed;
