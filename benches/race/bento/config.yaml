# Bento tuned for speed. It parses nothing: each partition's batch goes to Postgres as one JSON
# array, and the statement keeps the newest version of each key.
http:
  enabled: false
logger:
  level: warn
input:
  kafka_franz:
    seed_brokers: ["${RACE_BROKERS}"]
    topics: ["${RACE_TOPIC}"]
    consumer_group: "${RACE_TOPIC}"
    fetch_max_partition_bytes: 16MiB
    fetch_max_wait: 500ms
    checkpoint_limit: 40000
    batching:
      count: 20000
      period: 200ms
      processors:
        - archive: { format: lines }
pipeline:
  threads: 1
output:
  # Two connections, each of which keeps its partitions in order.
  switch:
    cases:
      - check: metadata("kafka_partition") % 2 == 0
        output: &upsert
          sql_raw:
            driver: postgres
            dsn: "${BENTO_DSN}"
            max_in_flight: 1
            args_mapping: root = ["[" + content().string().replace_all("\n", ",") + "]"]
            query: |
              INSERT INTO balance AS b
              SELECT DISTINCT ON (employee_id) * FROM json_populate_recordset(NULL::balance, $1) ORDER BY employee_id, version DESC
              ON CONFLICT (employee_id) DO UPDATE SET (version, days, kind, note) = (excluded.version, excluded.days, excluded.kind, excluded.note)
              WHERE b.version < excluded.version
      - output: *upsert
