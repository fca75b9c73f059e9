-- after_etl: one row of totals for each run, which is also printed to the log.
CREATE OR REPLACE PROCEDURE summarize_load IS
    v_line VARCHAR2(200);
BEGIN
    INSERT INTO load_summary (run_id, load_type, cases, signals, raised, cleared)
    SELECT r.run_id, r.load_type,
           (SELECT count(*) FROM rm_case),
           (SELECT count(*) FROM sm_signal WHERE is_signal = 1),
           (SELECT count(*) FROM signal_change s WHERE s.run_id = r.run_id AND s.change = 'RAISED'),
           (SELECT count(*) FROM signal_change s WHERE s.run_id = r.run_id AND s.change = 'CLEARED')
    FROM etl_current_run r;

    SELECT s.cases || ' cases, ' || s.signals || ' signals: ' || s.raised || ' raised, ' || s.cleared || ' cleared'
    INTO v_line FROM load_summary s JOIN etl_current_run r ON r.run_id = s.run_id;
    DBMS_OUTPUT.PUT_LINE(v_line);
END;
/
