-- Briefs and the tool hook look for the latest conversations.
CREATE INDEX conversations_by_end ON conversations (ended_at);
