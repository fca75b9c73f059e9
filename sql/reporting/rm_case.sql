-- The latest version of each case that was not withdrawn.
-- FDA sometimes repeats a version, so the order goes on until the choice is certain.
SELECT caseid, primaryid, caseversion, fda_dt, event_dt, age, age_cod, sex, reporter_country
FROM (
    SELECT caseid, primaryid, caseversion, fda_dt, event_dt, age, age_cod, sex, reporter_country,
           row_number() OVER (
               PARTITION BY caseid
               ORDER BY caseversion DESC NULLS LAST, primaryid DESC, fda_dt DESC NULLS LAST,
                        event_dt, age, age_cod, sex, reporter_country
           ) AS recency
    FROM rm_report
) r
WHERE recency = 1
  AND NOT EXISTS (SELECT 1 FROM rm_withdrawal w WHERE w.caseid = r.caseid)
