-- An agent writes the prompts of its sub-agents. A source that was deleted is never read again, so set their origin here.
UPDATE messages SET origin = 'program'
WHERE kind = 'prompt' AND conversation_id IN (SELECT id FROM conversations WHERE relation = 'subagent');
