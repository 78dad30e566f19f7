-- Five services, each with a schema of its own. They could as well have a database each.

CREATE SCHEMA leave;
CREATE TABLE leave.request (
    tenant text, id int, employee int NOT NULL, days int NOT NULL, paid boolean NOT NULL, version int NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE TABLE leave.decision (tenant text, request int, status text NOT NULL, version int NOT NULL, PRIMARY KEY (tenant, request));
CREATE TABLE leave.balance (tenant text, employee int, days int NOT NULL, version int NOT NULL, PRIMARY KEY (tenant, employee));

-- Each of these is one transaction: a change, and the message that tells of it. `emit` gives the
-- message an id of its own, and the domain event that led to it, if there is one, is its causation.
CREATE FUNCTION leave.save_request(tenant text, id int, employee int, days int, paid boolean, correlation text) RETURNS uuid
LANGUAGE sql AS $$
    WITH saved AS (INSERT INTO leave.request VALUES (tenant, id, employee, days, paid, 1) RETURNING *)
    SELECT counterfoil.emit('leave-events', 'LeaveRequested', to_jsonb(saved), key => saved.id::text, tenant => saved.tenant,
                            correlation => correlation)
    FROM saved
$$;

CREATE FUNCTION leave.decide(of_tenant text, request_id int, new_status text, correlation text, domain_event uuid) RETURNS uuid
LANGUAGE sql AS $$
    WITH saved AS (
        INSERT INTO leave.decision AS d VALUES (of_tenant, request_id, new_status, 1)
        ON CONFLICT (tenant, request) DO UPDATE SET status = new_status, version = d.version + 1 RETURNING *
    )
    SELECT counterfoil.emit('leave-events', 'LeaveDecided', to_jsonb(r) || to_jsonb(saved), key => r.id::text, tenant => r.tenant,
                            correlation => correlation, causation => domain_event::text)
    FROM saved JOIN leave.request r ON (r.tenant, r.id) = (saved.tenant, saved.request)
$$;

CREATE FUNCTION leave.set_balance(of_tenant text, employee_id int, new_days int, correlation text) RETURNS uuid
LANGUAGE sql AS $$
    WITH saved AS (
        INSERT INTO leave.balance AS b VALUES (of_tenant, employee_id, new_days, 1)
        ON CONFLICT (tenant, employee) DO UPDATE SET days = new_days, version = b.version + 1 RETURNING *
    )
    SELECT counterfoil.emit('leave-events', 'LeaveBalanceChanged', to_jsonb(saved), key => saved.employee::text,
                            tenant => saved.tenant, correlation => correlation)
    FROM saved
$$;

CREATE SCHEMA profiles;
CREATE TABLE profiles.employee (tenant text, id int, team text NOT NULL, updated_at timestamptz NOT NULL, PRIMARY KEY (tenant, id));

CREATE SCHEMA payroll;
-- A request and its decision fill different columns, and either may come first.
CREATE TABLE payroll.leave (
    tenant text, request int, employee int, days int, request_version int, status text, decision_version int,
    PRIMARY KEY (tenant, request)
);
CREATE TABLE payroll.balance (tenant text, employee int, days int NOT NULL, version int NOT NULL, PRIMARY KEY (tenant, employee));
CREATE TABLE payroll.unpaid (tenant text, employee int, days int NOT NULL, PRIMARY KEY (tenant, employee));

CREATE SCHEMA integration;
CREATE TABLE integration.account (tenant text, cost_centre text, account int NOT NULL, PRIMARY KEY (tenant, cost_centre));
CREATE TABLE integration.posting (tenant text, account int, cents bigint NOT NULL);
