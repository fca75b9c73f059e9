-- before_signal_helper: note the signals while sm_signal still holds those of the previous run.
CREATE OR REPLACE PROCEDURE remember_signals IS
BEGIN
    DELETE FROM previous_signal;
    INSERT INTO previous_signal (drug, event) SELECT drug, event FROM sm_signal WHERE is_signal = 1;
END;
/
