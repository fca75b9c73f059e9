-- after_signal_helper: list the signals that this run raised or cleared. The list is published with them.
CREATE OR REPLACE PROCEDURE record_signal_changes() LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO signal_change (run_id, drug, event, change)
    SELECT (SELECT run_id FROM etl_current_run), drug, event,
           CASE WHEN previous.drug IS NULL THEN 'RAISED' ELSE 'CLEARED' END
    FROM (SELECT drug, event FROM sm_signal WHERE is_signal = 1) present
    FULL JOIN previous_signal previous USING (drug, event)
    WHERE present.drug IS NULL OR previous.drug IS NULL;
END
$$;
