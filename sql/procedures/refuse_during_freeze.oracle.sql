-- before_stage: stop the run, before any file is read, while a row of mart_freeze is in force.
CREATE OR REPLACE PROCEDURE refuse_during_freeze IS
    v_latest VARCHAR2(4000);
BEGIN
    SELECT max(to_char(ends_at AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI') || ' UTC: ' || substr(reason, 1, 400))
    INTO v_latest FROM mart_freeze WHERE ends_at > SYSTIMESTAMP;
    IF v_latest IS NOT NULL THEN
        RAISE_APPLICATION_ERROR(-20001, 'the mart is frozen until ' || v_latest);
    END IF;
END;
/
