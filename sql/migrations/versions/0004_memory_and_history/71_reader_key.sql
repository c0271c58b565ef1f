ALTER TABLE file_reads RENAME COLUMN asker TO reader_key;
-- NOT NULL constraints have names only in Postgres 18 and later.
DO $$ BEGIN IF current_setting('server_version_num')::integer >= 180000 THEN
    ALTER TABLE file_reads RENAME CONSTRAINT file_reads_asker_not_null TO file_reads_reader_key_not_null;
END IF; END $$;
