-- The tables that the hooks keep. This file runs again whenever its text changes.

-- Insert a row to keep the mart as it is, for instance while a report is written from it.
CREATE TABLE IF NOT EXISTS mart_freeze (
    reason  text NOT NULL,
    ends_at timestamptz NOT NULL
);

-- The signals as they stood before the latest run.
CREATE TABLE IF NOT EXISTS previous_signal (
    drug  text NOT NULL,
    event text NOT NULL
);

CREATE TABLE IF NOT EXISTS signal_change (
    run_id bigint NOT NULL,
    drug   text NOT NULL,
    event  text NOT NULL,
    change text NOT NULL CHECK (change IN ('RAISED', 'CLEARED'))
);

CREATE TABLE IF NOT EXISTS load_summary (
    run_id    bigint PRIMARY KEY,
    load_type text NOT NULL,
    cases     bigint NOT NULL,
    signals   bigint NOT NULL,
    raised    bigint NOT NULL,
    cleared   bigint NOT NULL
);
