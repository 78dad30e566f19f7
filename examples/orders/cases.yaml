# Each case also runs in every other order, with repeats, and in other batches.

- name: a late patch fills only what no newer one has set
  given: &customer INSERT INTO customer (ref, name) VALUES ('C-90', 'Case Ltd')
  events:
    - body: &placed
        Id: placed
        Type: OrderPlaced
        At: 2026-03-01T10:00:00Z
        Order: 90
        Version: 1
        Customer: C-90
        Status: open
        Address: 1 High Street
        Lines: [{ Sku: pen, Amount: 2.00 }, { Sku: ink, Amount: 4.50 }]
    - body: { Id: paid, Type: StatusChanged, At: 2026-03-01T13:00:00Z, Order: 90, Version: 3, Status: paid }
    - body: { Id: moved, Type: AddressChanged, At: 2026-03-01T11:00:00Z, Order: 90, Version: 2, Address: 2 Mill Lane }
  expect:
    - query: SELECT version, status, address, total FROM orders WHERE id = 90
      rows: [[3, paid, 2 Mill Lane, 6.50]]
    - query: SELECT status, valid_from, valid_to FROM order_status WHERE order_id = 90 ORDER BY valid_from
      rows:
        - [open, 2026-03-01T10:00:00Z, 2026-03-01T13:00:00Z]
        - [paid, 2026-03-01T13:00:00Z, null]

- name: a line that is removed stays away, and leaves the total
  given: *customer
  events:
    - body: *placed
    - body: { Id: removed, Type: LineRemoved, At: 2026-03-01T12:00:00Z, Order: 90, Version: 2, Sku: ink, Amount: 4.50 }
  expect:
    - { query: "SELECT sku, amount FROM order_line WHERE order_id = 90", rows: [[pen, 2.00]] }
    - { query: "SELECT total FROM orders WHERE id = 90", rows: [[2.00]] }

- name: an order waits for its customer
  events:
    - body: *placed
    - body: { Id: registered, Type: CustomerRegistered, At: 2026-02-01T08:00:00Z, Customer: C-90, Name: Case Ltd }
  expect:
    - query: SELECT c.name FROM orders o JOIN customer c ON c.id = o.customer_id WHERE o.id = 90
      rows: [[Case Ltd]]

- name: an order whose customer never comes is a failure
  events:
    - body: *placed
  expect:
    - { query: "SELECT id FROM orders WHERE id = 90", rows: [] }
  failures: [missing_parent]

- name: a deleted order keeps its values
  given: *customer
  events:
    - body: *placed
    - body: { Id: deleted, Type: OrderDeleted, At: 2026-03-02T09:00:00Z, Order: 90, Version: 2 }
  expect:
    - query: SELECT status, deleted_at FROM orders WHERE id = 90
      rows: [[open, 2026-03-02T09:00:00Z]]
