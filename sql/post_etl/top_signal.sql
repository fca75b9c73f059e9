-- The result for review: each drug's ten strongest signals, by the lower bound of the IC.
SELECT drug, event, place, cases, prr, ic_lower
FROM (
    SELECT drug, event, a AS cases, prr, ic_lower,
           row_number() OVER (PARTITION BY drug ORDER BY ic_lower DESC, event) AS place
    FROM sm_signal
    WHERE is_signal = 1
) s
WHERE place <= 10
