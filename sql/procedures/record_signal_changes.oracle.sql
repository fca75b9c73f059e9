-- after_signal_helper: list the signals that this run raised or cleared. The list is published with them.
CREATE OR REPLACE PROCEDURE record_signal_changes IS
BEGIN
    INSERT INTO signal_change (run_id, drug, event, change)
    SELECT (SELECT run_id FROM etl_current_run), coalesce(n.drug, p.drug), coalesce(n.event, p.event),
           CASE WHEN p.drug IS NULL THEN 'RAISED' ELSE 'CLEARED' END
    FROM (SELECT drug, event FROM sm_signal WHERE is_signal = 1) n
    FULL JOIN previous_signal p ON p.drug = n.drug AND p.event = n.event
    WHERE n.drug IS NULL OR p.drug IS NULL;
END;
/
