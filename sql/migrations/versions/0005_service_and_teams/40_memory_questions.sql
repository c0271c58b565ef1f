ALTER TABLE memory_chunks ADD COLUMN question prose;
ALTER TABLE memory_chunks ALTER COLUMN question SET STATISTICS 0;
