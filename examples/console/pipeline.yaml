name: payroll
database:
  url: ${DEMO_DATABASE_URL}
kafka:
  brokers: ${DEMO_BROKERS}
  group: ${DEMO_PEOPLE}

sources:
  - name: people
    kafka: { topics: ["${DEMO_PEOPLE}"] }
    event: { id: $.id, type: $.type, entity: $.employee }
  - name: wallets
    kafka: { topics: ["${DEMO_WALLETS}"] }
    event: { id: $.id, type: $.type, entity: $.account, sequence: $.number }
    order: sequence
    sequence: { overdue_after: 30s }

handlers:
  - name: employee
    sources: [people]
    types: [EmployeeChanged]
    values: { id: $.employee, department: $.department, iban: $.iban, version: $.version }
    key: [id]
    newest_by: [version]
    upsert: employee

  - name: balance
    sources: [people]
    types: [LeaveChanged]
    values: { employee: $.employee, days: $.days, version: $.version }
    key: [employee]
    newest_by: [version]
    upsert: leave_balance

  - name: wallet
    sources: [wallets]
    values: { account: $.account, balance: { from: $.amount, merge: sum } }
    key: [account]
    upsert: wallet

  - name: payslip
    sources: [wallets]
    values: { account: $.account, amount: $.amount }
    emit: { to: payslips, type: PayslipIssued }

destinations:
  - name: payslips
    kafka: { topic: "${DEMO_PAYSLIPS}" }

console:
  mask: [$.iban]
  auth:
    tokens:
      - { name: guest, role: viewer, token: "${DEMO_VIEWER}" }
      - { name: support, role: operator, token: "${DEMO_OPERATOR}" }
      - { name: platform, role: admin, token: "${DEMO_ADMIN}" }
