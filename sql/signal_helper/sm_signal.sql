-- Disproportionality for each drug and event that share a case, with 95% bounds.
-- Of all cases, a have both, b the drug only, c the event only and d neither.
-- A measure that would divide by a zero cell is null.
WITH cells AS (
    SELECT p.drug, p.event, p.a,
           d.cases - p.a AS b,
           e.cases - p.a AS c,
           t.cases - d.cases - e.cases + p.a AS d
    FROM (
        SELECT cd.drug, ce.event, count(*) AS a
        FROM sm_case_drug cd
        JOIN sm_case_event ce ON ce.caseid = cd.caseid
        GROUP BY cd.drug, ce.event
    ) p
    JOIN (SELECT drug, count(*) AS cases FROM sm_case_drug GROUP BY drug) d ON d.drug = p.drug
    JOIN (SELECT event, count(*) AS cases FROM sm_case_event GROUP BY event) e ON e.event = p.event
    CROSS JOIN (SELECT count(*) AS cases FROM rm_case) t
),
reals AS (
    SELECT drug, event, a, b, c, d,
           CAST(a AS DOUBLE PRECISION) AS fa, CAST(b AS DOUBLE PRECISION) AS fb,
           CAST(c AS DOUBLE PRECISION) AS fc, CAST(d AS DOUBLE PRECISION) AS fd,
           CAST(a + b + c + d AS DOUBLE PRECISION) AS n
    FROM cells
),
measures AS (
    SELECT drug, event, a, b, c, d,
           (fa + fb) * (fa + fc) / n AS expected,
           fa * (fc + fd) / nullif(fc * (fa + fb), 0) AS prr,
           exp(1.96 * sqrt(fb / (fa * (fa + fb)) + fd / nullif(fc * (fc + fd), 0))) AS prr_factor,
           fa * fd / nullif(fb * fc, 0) AS ror,
           exp(1.96 * sqrt(1 / fa + 1 / nullif(fb, 0) + 1 / nullif(fc, 0) + 1 / nullif(fd, 0))) AS ror_factor,
           ln((fa + 0.5) / ((fa + fb) * (fa + fc) / n + 0.5)) / ln(CAST(2 AS DOUBLE PRECISION)) AS ic,
           fa + 0.5 AS k,
           n * power(greatest(0, abs(fa * fd - fb * fc) - n / 2), 2)
               / nullif((fa + fb) * (fc + fd) * (fa + fc) * (fb + fd), 0) AS chi2
    FROM reals
)
SELECT drug, event, a, b, c, d, expected,
       prr, prr / prr_factor AS prr_lower, prr * prr_factor AS prr_upper,
       ror, ror / ror_factor AS ror_lower, ror * ror_factor AS ror_upper,
       ic, ic - (3.3 + 2 / k) / sqrt(k) AS ic_lower, ic + (2.4 - 0.5 / k) / sqrt(k) AS ic_upper,
       chi2,
       -- Evans's rule. Where no other drug has the event (c = 0), the PRR exceeds any threshold.
       CASE WHEN a >= 3 AND (prr >= 2 OR c = 0) AND chi2 >= 4 THEN 1 ELSE 0 END AS is_signal
FROM measures
