-- Ingest sets both columns for existing rows when it re-reads their source with a newer adapter version.
ALTER TABLE messages
    ADD COLUMN origin text NOT NULL DEFAULT 'user' CHECK (origin IN ('user', 'answer', 'program')),
    ADD COLUMN rewound boolean NOT NULL DEFAULT false;
