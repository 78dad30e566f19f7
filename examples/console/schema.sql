CREATE TABLE department (code text PRIMARY KEY);
INSERT INTO department VALUES ('sales'), ('support'), ('finance');

CREATE TABLE employee (
    id         text PRIMARY KEY,
    department text NOT NULL REFERENCES department,
    iban       text NOT NULL,
    version    bigint NOT NULL
);

CREATE TABLE leave_balance (
    employee text PRIMARY KEY,
    days     integer NOT NULL CONSTRAINT no_negative_leave CHECK (days >= 0),
    version  bigint NOT NULL
);

CREATE TABLE wallet (
    account text PRIMARY KEY,
    balance numeric NOT NULL
);
