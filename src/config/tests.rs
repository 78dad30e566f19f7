use super::Pipeline;

const FILE: &str = "\
name: payroll
database:
  url: ${DATABASE_URL}
kafka:
  brokers: ${BROKERS:-localhost:9092}
sources:
  - name: leave
    kafka: { topics: [leave.events] }
    event: { id: $.EventId, type: $.EventType }
handlers:
  - name: balance
    types: [Changed]
    values:
      id: $.Id
      version: $.Version
    key: [id]
    newest_by: [version]
    upsert: balance
";

fn parse(text: &str) -> Result<Pipeline, String> {
    let variables = |name: &str| match name {
        "DATABASE_URL" => Some("postgres://user:hunter2@db/payroll".to_owned()),
        "SECRET" => Some("hunter2: [x]\nlanes: 3".to_owned()),
        _ => None,
    };
    Pipeline::parse("p.yaml", text, &variables).map_err(|problems| problems.to_string())
}

#[test]
fn defaults_are_filled_in() {
    let pipeline = parse(FILE).unwrap();
    assert_eq!(
        (&*pipeline.kafka.brokers, &*pipeline.kafka.group),
        ("localhost:9092", "payroll")
    );
    assert_eq!(
        (
            &*pipeline.database.schema,
            &*pipeline.sources[0].event.scope
        ),
        ("counterfoil", "leave")
    );
    assert_eq!(
        (
            pipeline.batch.max_events,
            pipeline.limits.event_bytes,
            pipeline.lanes
        ),
        (40_000, 16 << 20, None)
    );
}

#[test]
fn a_variable_cannot_change_the_structure_or_the_sql() {
    let text = FILE.replace(
        "kafka:\n  brokers",
        "kafka:\n  properties:\n    sasl.password: ${SECRET}\n  brokers",
    );
    let pipeline = parse(&text.replace("upsert: balance", "sql: SELECT '${SECRET}'")).unwrap();
    assert_eq!(
        (&*pipeline.kafka.properties[0].value, pipeline.lanes),
        ("hunter2: [x]\nlanes: 3", None)
    );
    let super::Action::Sql(sql) = &pipeline.handlers[0].action else {
        panic!("not sql")
    };
    assert_eq!(sql[0].sql.render(|_| String::new()), "SELECT '${SECRET}'");
}

#[test]
fn every_mistake_names_its_line_cause_and_fix() {
    for (right, wrong, line, cause, fix) in [
        (
            "newest_by:",
            "newestby:",
            17,
            "unknown key `newestby`",
            "did you mean `newest_by`?",
        ),
        (
            "upsert: balance",
            "upsert: balance\n    delete_when: { event.type: Gone }",
            19,
            "names `Gone`",
            "add it to `types`",
        ),
        (
            "upsert:",
            "upsrt:",
            18,
            "unknown key `upsrt`",
            "did you mean `upsert`?",
        ),
        (
            "name: payroll",
            "name: payroll\nname: other",
            2,
            "already set on line 1",
            "remove one",
        ),
        (
            "name: payroll",
            "name: payroll\nversion: 2",
            2,
            "cannot be `2`",
            "the only version",
        ),
        (
            "name: payroll",
            "name: payroll\nlanes: ${SECRET}",
            2,
            "cannot be `${SECRET}`",
            "auto, or a whole number",
        ),
        (
            "name: payroll",
            "name: payroll\nbatch: { max_bytes: lots }",
            2,
            "cannot be `lots`",
            "16MiB",
        ),
        (
            "name: payroll",
            "name: payroll\nretention: { receipts: 7 }",
            2,
            "cannot be `7`",
            "forever, or a duration",
        ),
        (
            "${DATABASE_URL}",
            "${NOPE}",
            3,
            "NOPE is not set",
            "${NOPE:-value}",
        ),
        (
            "${DATABASE_URL}",
            "postgres://u:hunter2@db:x/",
            3,
            "not a Postgres URL",
            "percent-encoded",
        ),
        (
            "${DATABASE_URL}",
            "postgres://u:hunter2@db/?sslmode=verify-full",
            3,
            "sslmode",
            "sslrootcert",
        ),
        (
            "${DATABASE_URL}",
            "{ file: /no/such }",
            3,
            "cannot use the file /no/such",
            "check the path",
        ),
        ("[leave.events]", "[${TOPIC}]", 8, "not valid YAML", "quote"),
        (
            "kafka: { topics: [leave.events] }",
            "webhook: { path: /x }",
            8,
            "lacks the key `verify`",
            "none",
        ),
        (
            "kafka: { topics: [leave.events] }",
            "webhook: { path: /x, verify: standard, secrets: '${SECRET}' }",
            8,
            "not base64",
            "provider",
        ),
        (
            "kafka: { topics: [leave.events] }",
            "files: {}\n    keep: [$.EventId, $.EventType, $.Id]",
            16,
            "$.Version, which the source `leave` does not keep",
            "`keep`",
        ),
        (
            "$.Version",
            "file.record",
            15,
            "`leave` has no file.record",
            "`sources`",
        ),
        (
            "sources:\n  - name: leave\n    kafka: { topics: [leave.events] }",
            "retention: { receipts: 1d }\nsources:\n  - name: leave\n    files: {}",
            8,
            "how old an event is",
            "`time: $.field`",
        ),
        ("id: $.EventId, ", "", 9, "lacks the key `id`", "id: $.id"),
        (
            ", type: $.EventType",
            "",
            12,
            "needs event.type",
            "add `type: $.field`",
        ),
        ("$.Id", "Id", 14, "`Id` is not a selector", "$.field"),
        (
            "$.Id",
            "{ from: $.Id, optional: true }",
            14,
            "cannot be optional",
            "remove `optional`",
        ),
        (
            "$.Version",
            "{ from: $.Version, as: epoch_milis }",
            15,
            "cannot be `epoch_milis`",
            "`epoch_millis`",
        ),
        (
            "$.Version",
            "{ from: $.Version, zone: Mars }",
            15,
            "cannot be `Mars`",
            "Europe/Berlin",
        ),
        (
            "key: [id]",
            "key: [idd]",
            16,
            "no value named `idd`",
            "did you mean `id`?",
        ),
        (
            "    key: [id]\n",
            "",
            17,
            "`upsert` needs a key",
            "key: [id]",
        ),
        (
            "types: [Changed]",
            "sources: [leaves]",
            12,
            "no source named `leaves`",
            "`leave`",
        ),
        (
            "types: [Changed]",
            "when: { $.A: { greater: 1 } }",
            12,
            "unknown key `greater`",
            "gte",
        ),
        (
            "types: [Changed]",
            "max_age: 24",
            12,
            "cannot be `24`",
            "24h",
        ),
        (
            "upsert: balance",
            "sql: |\n      SELECT 1,\n        :verson",
            20,
            ":verson",
            "`version`",
        ),
        (
            "upsert: balance",
            "replace: balance",
            18,
            "needs the list of child rows",
            "for_each",
        ),
        ("$.Version", "item.v", 15, "reads an item", "for_each"),
        (
            "$.Version",
            "{ from: $.V, absent: keep }",
            15,
            "no stored value to keep",
            "no key or rank",
        ),
        (
            "upsert: balance",
            "sql: [{ run: SELECT 1, error: x }]",
            18,
            "`expect_rows`",
            "expect_rows: 1",
        ),
        (
            "upsert: balance",
            "sql: COMMIT",
            18,
            "cannot run COMMIT",
            "remove it",
        ),
    ] {
        let error = parse(&FILE.replacen(right, wrong, 1))
            .err()
            .unwrap_or_else(|| panic!("{wrong} was accepted"));
        let (said, advised) = error.split_once("\n  fix: ").unwrap();
        assert!(
            said.starts_with(&format!("p.yaml:{line}: "))
                && said.contains(cause)
                && advised.contains(fix),
            "{wrong}: {error}"
        );
        assert!(
            !advised.contains('\n') && !error.contains("hunter2"),
            "{wrong}: {error}"
        );
    }
}

#[test]
fn all_mistakes_are_reported_at_once() {
    let error = parse(
        &FILE
            .replace("brokers:", "broker:")
            .replace("$.Id", "Id")
            .replace("[version]", "[v]"),
    )
    .err()
    .unwrap();
    let lines: Vec<_> = error
        .lines()
        .filter_map(|line| line.strip_prefix("p.yaml:")?.split(':').next())
        .collect();
    assert_eq!(lines, ["5", "14", "17"]);
}

#[test]
fn anchors_and_merges_work_within_bounds() {
    let text = FILE.replace("  - name: balance", "  - &first\n    name: balance")
        + "  - { <<: *first, name: second }\n";
    assert_eq!(parse(&text).unwrap().handlers[1].values.len(), 2);
    let bomb: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    assert!(
        parse(&format!("a0: &a0 x\n{bomb}"))
            .err()
            .unwrap()
            .contains("aliases expand")
    );
    assert!(
        parse(&format!("a: {}{}", "[".repeat(100), "]".repeat(100)))
            .err()
            .unwrap()
            .contains("nests deeper")
    );
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let utf16 = |text: &str| {
        [0xff, 0xfe]
            .into_iter()
            .chain(text.encode_utf16().flat_map(u16::to_le_bytes))
            .collect::<Vec<u8>>()
    };
    let crlf = FILE.replace('\n', "\r\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [
        format!("\u{feff}{crlf}").into_bytes(),
        FILE.replace('\n', "\r").into_bytes(),
        utf16(&crlf),
    ] {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(super::disk::read_text(file.path()).unwrap(), FILE);
    }
    std::fs::write(&file, b"name: a\n# caf\xe9\n").unwrap();
    assert_eq!(super::disk::read_text(file.path()).unwrap_err().line, 2);
}

#[test]
fn no_damaged_file_causes_a_panic() {
    let text = FILE.replace(
        "upsert: balance",
        "sql: \"INSERT INTO é (a) VALUES (:id, $x$ $x$, E'\\\\'')\"",
    );
    let mut refused = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut characters = text.chars().collect::<Vec<_>>();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..characters.len());
            characters[at] = random
                .choice("${}[]:,.'\"\\*&-é\n\t/(".chars().collect::<Vec<_>>())
                .unwrap();
        }
        if let Err(error) = parse(&characters.into_iter().collect::<String>()) {
            assert!(
                error.starts_with("p.yaml:") && error.contains("\n  fix: "),
                "seed {seed}: {error}"
            );
            refused += 1;
        }
    }
    assert!(refused > 2000);
}

#[test]
fn the_schema_has_the_readers_keys() {
    let schema = super::json_schema();
    // Each change plants an unknown key, whose fix lists the known ones.
    for (pointer, right, wrong) in [
        ("", "kafka:\n", "ODD\nkafka:\n"),
        ("/properties/database", "  url", "  ODD\n  url"),
        ("/properties/kafka", "  brokers", "  ODD\n  brokers"),
        ("/properties/batch", "kafka:\n", "batch: { ODD }\nkafka:\n"),
        (
            "/properties/limits",
            "kafka:\n",
            "limits: { ODD }\nkafka:\n",
        ),
        ("/properties/retry", "kafka:\n", "retry: { ODD }\nkafka:\n"),
        (
            "/properties/breaker/anyOf/1",
            "kafka:\n",
            "breaker: { ODD }\nkafka:\n",
        ),
        (
            "/properties/retention",
            "kafka:\n",
            "retention: { ODD }\nkafka:\n",
        ),
        (
            "/properties/sources/items",
            "    event",
            "    ODD\n    event",
        ),
        (
            "/properties/sources/items/properties/event",
            "{ id",
            "{ ODD, id",
        ),
        (
            "/properties/handlers/items/properties/for_each/anyOf/1",
            "$.EventType",
            "{ from: $.T, ODD }",
        ),
        ("/properties/handlers/items", "    key", "    ODD\n    key"),
        (
            "/properties/handlers/items/properties/emit",
            "upsert: balance",
            "emit: { to: x, ODD }",
        ),
        (
            "/properties/destinations/items",
            "kafka:\n",
            "destinations: [{ name: x, kafka: { topic: t }, ODD }]\nkafka:\n",
        ),
        (
            "/properties/sources/items/properties/webhook",
            "kafka: { topics: [leave.events] }",
            "webhook: { path: /x, verify: none, ODD }",
        ),
        (
            "/properties/sources/items/properties/files",
            "kafka: { topics: [leave.events] }",
            "files: { ODD }",
        ),
        (
            "/properties/sources/items/properties/csv",
            "kafka: { topics: [leave.events] }",
            "files: {}\n    csv: { ODD }",
        ),
        (
            "/properties/registry",
            "kafka:\n",
            "registry: { url: 'http://r', ODD }\nkafka:\n",
        ),
        (
            "/properties/sources/items/properties/debezium",
            "    event",
            "    debezium: { ODD }\n    event",
        ),
        (
            "/properties/handlers/items/properties/values/additionalProperties/anyOf/1",
            "$.Version",
            "{ from: $.V, ODD }",
        ),
        (
            "/properties/handlers/items/properties/sql/anyOf/0/anyOf/1",
            "upsert: balance",
            "sql: { run: SELECT, ODD }",
        ),
    ] {
        let error = parse(&FILE.replacen(right, &wrong.replace("ODD", "zzzzzzzzzzzz: 1"), 1))
            .err()
            .unwrap();
        let keys: Vec<&str> = schema.pointer(pointer).unwrap()["properties"]
            .as_object()
            .unwrap()
            .keys()
            .map(String::as_str)
            .collect();
        assert_eq!(
            error.split_once("use one of ").map(|(_, known)| known),
            Some(&*keys.join(", ")),
            "{pointer}"
        );
    }
}

#[test]
fn the_schema_refuses_unknown_keys_and_keys_without_a_value() {
    let text = format!("{:#}\n", super::json_schema());
    let schema: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(schema["required"], serde_json::json!(["name", "database"]));
    assert_eq!(
        text.matches(r#""additionalProperties": false"#).count(),
        text.matches(r#""properties": {"#).count() - 1, // `kafka` has a key of that name.
    );
    let files = &schema["properties"]["sources"]["items"]["properties"]["files"];
    assert_eq!(files["type"], serde_json::json!(["null", "object"]));
    assert_eq!(text.matches(r#""null""#).count(), 1);
    assert!(!text.contains(" null"));
}

#[test]
fn a_topic_pattern_matches_the_whole_name() {
    let cases = [
        ("a.*", "a.b", true),
        ("a.*", "axb", false),
        ("a*a", "a", false),
        ("*.b.*.d", "a.b.c.d", true),
        ("*", "__consumer_offsets", false),
    ];
    for (pattern, topic, matches) in cases {
        assert_eq!(
            super::matches_topic(pattern, topic),
            matches,
            "{pattern} {topic}"
        );
    }
}
