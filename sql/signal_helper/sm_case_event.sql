-- Each case's reactions, by MedDRA preferred term.
SELECT DISTINCT c.caseid, r.pt AS event
FROM rm_case c
JOIN rm_reaction r ON r.caseid = c.caseid AND r.primaryid = c.primaryid
WHERE r.pt IS NOT NULL
