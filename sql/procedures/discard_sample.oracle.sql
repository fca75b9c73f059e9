-- before_reporting: keep the synthetic sample out of a mart that has real reports, whichever came first.
CREATE OR REPLACE PROCEDURE discard_sample IS
    c_sample CONSTANT VARCHAR2(20) := '%!_SAMPLE.txt';
    v_mixed  NUMBER;
BEGIN
    SELECT count(*) INTO v_mixed FROM dual
    WHERE (EXISTS (SELECT 1 FROM rm_report WHERE caseid < 1000 AND etl_file LIKE c_sample ESCAPE '!')
           OR EXISTS (SELECT 1 FROM stg_rm_report WHERE caseid < 1000 AND etl_file LIKE c_sample ESCAPE '!'))
      AND (EXISTS (SELECT 1 FROM rm_report WHERE etl_file NOT LIKE c_sample ESCAPE '!')
           OR EXISTS (SELECT 1 FROM stg_rm_report WHERE etl_file NOT LIKE c_sample ESCAPE '!'));
    IF v_mixed = 1 THEN
        DELETE FROM rm_report WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_report WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM rm_drug WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_drug WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM rm_reaction WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_reaction WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM rm_outcome WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_outcome WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM rm_indication WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_indication WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM rm_therapy WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_therapy WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM rm_report_source WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_report_source WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM rm_withdrawal WHERE etl_file LIKE c_sample ESCAPE '!';
        DELETE FROM stg_rm_withdrawal WHERE etl_file LIKE c_sample ESCAPE '!';
        DBMS_OUTPUT.PUT_LINE('discarded the synthetic sample: the mart has real reports');
    END IF;
END;
/
