-- Each case's suspect drugs, primary and secondary, by active ingredient.
SELECT DISTINCT c.caseid, d.prod_ai AS drug
FROM rm_case c
JOIN rm_drug d ON d.caseid = c.caseid AND d.primaryid = c.primaryid
WHERE d.role_cod IN ('PS', 'SS') AND d.prod_ai IS NOT NULL
