ALTER TABLE handoffs
    ADD branch prose,
    ADD commits prose NOT NULL DEFAULT '',
    ADD pull_requests prose NOT NULL DEFAULT '',
    ADD last_test prose,
    ADD in_progress prose NOT NULL DEFAULT '';
ALTER TABLE handoffs ALTER branch SET STATISTICS 0, ALTER commits SET STATISTICS 0,
    ALTER pull_requests SET STATISTICS 0, ALTER last_test SET STATISTICS 0, ALTER in_progress SET STATISTICS 0;
