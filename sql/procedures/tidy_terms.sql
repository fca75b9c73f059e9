-- before_reporting: one spelling for each ingredient and reaction, so that their cases are counted together.
-- Only the few rows that differ are written.
CREATE OR REPLACE PROCEDURE tidy_terms() LANGUAGE plpgsql AS $$
BEGIN
    UPDATE stg_rm_drug SET prod_ai = nullif(upper(trim(prod_ai) COLLATE "C"), '')
    WHERE prod_ai <> upper(trim(prod_ai) COLLATE "C") OR prod_ai = '';

    UPDATE stg_rm_reaction SET pt = nullif(trim(pt), '')
    WHERE pt <> trim(pt) OR pt = '';
END
$$;
