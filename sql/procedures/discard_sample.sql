-- before_reporting: keep the synthetic sample out of a mart that has real reports, whichever came first.
CREATE OR REPLACE PROCEDURE discard_sample() LANGUAGE plpgsql AS $$
DECLARE
    sample CONSTANT text := '%\_SAMPLE.txt';
    name text;
BEGIN
    IF (EXISTS (SELECT 1 FROM rm_report WHERE caseid < 1000 AND etl_file LIKE sample)
        OR EXISTS (SELECT 1 FROM stg_rm_report WHERE caseid < 1000 AND etl_file LIKE sample))
       AND (EXISTS (SELECT 1 FROM rm_report WHERE etl_file NOT LIKE sample)
            OR EXISTS (SELECT 1 FROM stg_rm_report WHERE etl_file NOT LIKE sample))
    THEN
        FOREACH name IN ARRAY ARRAY['rm_report', 'rm_drug', 'rm_reaction', 'rm_outcome', 'rm_indication',
                                    'rm_therapy', 'rm_report_source', 'rm_withdrawal'] LOOP
            EXECUTE format('DELETE FROM %I WHERE etl_file LIKE %L', name, sample);
            EXECUTE format('DELETE FROM %I WHERE etl_file LIKE %L', 'stg_' || name, sample);
        END LOOP;
        RAISE NOTICE 'discarded the synthetic sample: the mart has real reports';
    END IF;
END
$$;
