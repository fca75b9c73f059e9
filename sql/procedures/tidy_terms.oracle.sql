-- before_reporting: one spelling for each ingredient and reaction, so that their cases are counted together.
-- Only the few rows that differ are written.
CREATE OR REPLACE PROCEDURE tidy_terms IS
BEGIN
    UPDATE stg_rm_drug SET prod_ai = upper(trim(prod_ai))
    WHERE prod_ai <> upper(trim(prod_ai)) OR (prod_ai IS NOT NULL AND trim(prod_ai) IS NULL);

    UPDATE stg_rm_reaction SET pt = trim(pt)
    WHERE pt <> trim(pt) OR (pt IS NOT NULL AND trim(pt) IS NULL);
END;
/
