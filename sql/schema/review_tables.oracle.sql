-- The tables that the hooks keep. This file runs again whenever its text changes, and Oracle 19c has no
-- IF NOT EXISTS, so put later changes in a file of their own.

-- Insert a row to keep the mart as it is, for instance while a report is written from it.
CREATE TABLE mart_freeze (
    reason  VARCHAR2(4000) NOT NULL,
    ends_at TIMESTAMP WITH TIME ZONE NOT NULL
);

-- The signals as they stood before the latest run.
CREATE TABLE previous_signal (
    drug  VARCHAR2(4000) NOT NULL,
    event VARCHAR2(4000) NOT NULL
);

CREATE TABLE signal_change (
    run_id NUMBER(19) NOT NULL,
    drug   VARCHAR2(4000) NOT NULL,
    event  VARCHAR2(4000) NOT NULL,
    change VARCHAR2(7) NOT NULL CHECK (change IN ('RAISED', 'CLEARED'))
);

CREATE TABLE load_summary (
    run_id    NUMBER(19) PRIMARY KEY,
    load_type VARCHAR2(11) NOT NULL,
    cases     NUMBER(19) NOT NULL,
    signals   NUMBER(19) NOT NULL,
    raised    NUMBER(19) NOT NULL,
    cleared   NUMBER(19) NOT NULL
);
