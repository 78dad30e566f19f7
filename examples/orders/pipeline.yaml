name: orders
database: { url: "${DATABASE_URL}" }
sources:
  - name: shop
    files: {}
    event: { id: $.Id, type: $.Type, time: $.At }

handlers:
  - name: customer
    types: [CustomerRegistered]
    upsert: customer
    key: [ref]
    newest_by: [at]
    values:
      ref: $.Customer
      name: $.Name
      at: { from: event.time, store: false }

  # Each column ends as the newest event that carried it says.
  - name: order
    types: [OrderPlaced, AddressChanged, StatusChanged, OrderDeleted]
    upsert: orders
    key: [id]
    newest_by: [version]
    ranks: per_column
    delete_when: { event.type: OrderDeleted }
    soft_delete: deleted_at
    values:
      id: $.Order
      version: $.Version
      status: { from: $.Status, absent: keep }
      address: { from: $.Address, absent: keep }
      customer: { from: $.Customer, absent: keep, store: false }
      customer_id: { lookup: "SELECT id FROM customer WHERE ref = :customer" }

  # Every amount counts once, whether its event is late or not.
  - name: total-added
    types: [OrderPlaced, LinesAdded]
    update: orders
    for_each: $.Lines
    key: [id]
    values:
      id: $.Order
      total: { from: item.Amount, merge: sum }

  - name: total-removed
    types: [LineRemoved]
    update: orders
    key: [id]
    values:
      id: $.Order
      amount: { from: $.Amount, type: numeric, store: false }
      total: { sql: "-:amount", merge: sum }

  # Each line has a rank of its own, so a removal may come before its line.
  - name: lines-added
    types: [OrderPlaced, LinesAdded]
    upsert: order_line
    for_each: $.Lines
    key: [order_id, sku]
    newest_by: [version]
    values:
      order_id: $.Order
      sku: item.Sku
      amount: item.Amount
      version: $.Version

  - name: line-removed
    types: [LineRemoved]
    upsert: order_line
    key: [order_id, sku]
    newest_by: [version]
    delete_when: { event.type: LineRemoved }
    values:
      order_id: $.Order
      sku: $.Sku
      version: $.Version

  - name: status-history
    types: [OrderPlaced, StatusChanged, OrderDeleted]
    history: order_status
    until: valid_to
    key: [order_id]
    newest_by: [valid_from]
    delete_when: { event.type: OrderDeleted }
    values:
      order_id: $.Order
      status: $.Status
      valid_from: event.time
