name: wallet
database: { url: "${DATABASE_URL}" }
sources:
  - name: wallet
    files: {}
    event: { id: $.Id, type: $.Type, entity: $.Account, sequence: $.Seq }
    order: sequence

handlers:
  - name: open
    types: [Opened]
    values: { id: $.Account }
    key: [id]
    upsert: account

  # A line shows the balance after it, so it is right in only one order.
  - name: move
    types: [Moved]
    values: { account: $.Account, number: $.Seq, amount: $.Amount }
    sql:
      - run: UPDATE account SET balance = balance + :amount WHERE id = :account
        expect_rows: 1
      - INSERT INTO statement_line SELECT id, :number, :amount, balance FROM account WHERE id = :account
