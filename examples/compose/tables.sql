CREATE TABLE leave_balance (employee_id bigint PRIMARY KEY, days numeric, as_of timestamptz);
