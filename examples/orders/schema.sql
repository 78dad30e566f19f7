CREATE TABLE customer (
    id   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- What other systems call the customer.
    ref  text NOT NULL UNIQUE,
    name text NOT NULL
);

CREATE TABLE orders (
    id          bigint PRIMARY KEY,
    version     bigint NOT NULL,
    customer_id bigint NOT NULL REFERENCES customer,
    status      text NOT NULL,
    address     text NOT NULL,
    total       numeric(12, 2) NOT NULL DEFAULT 0,
    deleted_at  timestamptz
);

CREATE TABLE order_line (
    order_id bigint REFERENCES orders,
    sku      text,
    amount   numeric(12, 2) NOT NULL,
    version  bigint NOT NULL,
    PRIMARY KEY (order_id, sku)
);

CREATE TABLE order_status (
    order_id   bigint,
    status     text NOT NULL,
    valid_from timestamptz,
    valid_to   timestamptz,
    PRIMARY KEY (order_id, valid_from)
);
