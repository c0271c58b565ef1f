-- Planner statistics hold samples of a column's values, which `forget` cannot reach.
ALTER TABLE job_failures ALTER reason SET STATISTICS 0;
