CREATE TABLE account (
    id      text PRIMARY KEY,
    balance numeric(12, 2) NOT NULL DEFAULT 0,
    -- How far below zero the balance may go.
    credit  numeric(12, 2) NOT NULL DEFAULT 0,
    CONSTRAINT no_overdraft CHECK (balance >= -credit)
);

CREATE TABLE statement_line (
    account text REFERENCES account,
    number  bigint,
    amount  numeric(12, 2) NOT NULL,
    balance numeric(12, 2) NOT NULL,
    PRIMARY KEY (account, number)
);
