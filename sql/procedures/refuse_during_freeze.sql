-- before_stage: stop the run, before any file is read, while a row of mart_freeze is in force.
CREATE OR REPLACE PROCEDURE refuse_during_freeze() LANGUAGE plpgsql AS $$
DECLARE
    latest record;
BEGIN
    SELECT * INTO latest FROM mart_freeze WHERE ends_at > now() ORDER BY ends_at DESC LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION 'the mart is frozen until %: %', latest.ends_at, latest.reason;
    END IF;
END
$$;
