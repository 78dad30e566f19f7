//! Sinks' configurations, and the pipelines that they become.

use super::{Converted, convert};
use crate::config::Pipeline;

const CONFLUENTS: &str = "connector.class=io.confluent.connect.jdbc.JdbcSinkConnector";
const DEBEZIUMS: &str = "connector.class=io.debezium.connector.jdbc.JdbcSinkConnector";
const BY_KEY: &str = "insert.mode=upsert pk.mode=record_key";

/// Each word is a setting.
fn converted(words: &[&str]) -> Converted {
    let words = words.iter().flat_map(|text| text.split_whitespace());
    let setting = |word: &str| {
        word.split_once('=')
            .map(|(name, value)| (name.into(), value.into()))
    };
    convert("sink", "kafka:9092", words.filter_map(setting).collect()).unwrap()
}

#[track_caller]
fn assert_holds(words: &[&str], lines: &[&str], lost: &[&str]) {
    let converted = converted(words);
    let text = &converted.draft.text;
    let variable = |name: &str| match name {
        "DATABASE_URL" => Some("postgres://localhost/db".to_owned()),
        _ => name
            .starts_with("REGISTRY")
            .then(|| "http://localhost".to_owned()),
    };
    if let Err(problems) = Pipeline::parse("sink.yaml", text, &variable) {
        panic!("{problems}\n{text}");
    }
    for line in lines {
        assert!(text.contains(line), "no {line} in\n{text}");
    }
    let names: Vec<&str> = converted.lost.iter().map(|own| &*own.setting).collect();
    assert_eq!(names, lost);
    assert!(!text.contains("hunter2"), "{text}");
}

#[test]
fn each_sink_names_its_tables_its_own_way() {
    let last_part = r"transforms=r transforms.r.type=RegexRouter transforms.r.regex=([^.]+)\.([^.]+)\.([^.]+) transforms.r.replacement=$3";
    let unwrapped = "transforms=r,u transforms.u.type=io.debezium.transforms.ExtractNewRecordState";
    let cases: [(&[&str], &str); 9] = [
        (&[CONFLUENTS, "topics=Orders"], r#""public.\"Orders\"""#),
        (&[CONFLUENTS, "topics=db.shop.orders"], "shop.orders"),
        (
            &[
                CONFLUENTS,
                "topics=a connection.url=jdbc:postgresql://h/d?currentSchema=s,t",
            ],
            "s.a",
        ),
        (
            &[CONFLUENTS, "topics.regex=o-.* table.name.format=raw.all"],
            "raw.all",
        ),
        (
            &[
                CONFLUENTS,
                "topics=a.b.c",
                last_part,
                "transforms.r.replacement=$3_old",
            ],
            "public.c_old",
        ),
        (
            &[CONFLUENTS, r"topics.regex=a\..*", last_part, unwrapped],
            r#""public.{debezium.table}""#,
        ),
        (
            &[DEBEZIUMS, "topics=shop.public.Orders"],
            "public.shop_public_orders",
        ),
        (
            &[DEBEZIUMS, "topics.regex=shop.public.*"],
            r#""public.{kafka.topic|folded}""#,
        ),
        (
            &[
                DEBEZIUMS,
                "topics=a collection.name.format=m.${source.table}",
            ],
            r#""m.{debezium.table|folded}""#,
        ),
    ];
    for (words, target) in cases {
        assert_holds(
            &[words, &[BY_KEY]].concat(),
            &[&format!("upsert: {target}\n")],
            &[],
        );
    }
    assert_holds(
        &[
            CONFLUENTS,
            BY_KEY,
            "topics.regex=o-.* table.name.format=raw.k_${topic}",
        ],
        &[r#"upsert: "raw.k_{kafka.topic}""#],
        &["topics.regex"],
    );
    for words in [
        "topics.regex=a.b..*",
        "topics=a table.name.format=${source.schema}.t",
    ] {
        assert_holds(
            &[CONFLUENTS, words],
            &["insert: your_schema.your_table"],
            &["the names of tables"],
        );
    }
}

#[test]
fn keys_fields_and_failures_are_carried_over_and_secrets_are_not() {
    assert_holds(
        &[
            CONFLUENTS,
            BY_KEY,
            "name=pay topics=pay pk.fields=id delete.enabled=true auto.evolve=true tasks.max=4 db.timezone=UTC
             connection.url=jdbc:postgresql://h/d?password=hunter2 connection.password=hunter2
             key.converter=org.apache.kafka.connect.converters.LongConverter
             value.converter=io.confluent.connect.avro.AvroConverter
             value.converter.schema.registry.url=https://r:8081,https://s value.converter.basic.auth.user.info=me:hunter2
             errors.tolerance=all errors.deadletterqueue.topic.name=dead
             transforms=r,i transforms.r.type=ReplaceField$Value transforms.r.renames=net:amt,amt:amount transforms.r.exclude=ssn
             transforms.i.type=InsertField$Value transforms.i.offset.field=at! transforms.i.static.field=via transforms.i.static.value=${x}",
        ],
        &[
            "group: connect-pay",
            r#"registry: { url: "https://r:8081", username: "${REGISTRY_USER}""#,
            "format: avro\n    key_format: int64",
            "amount: { from: $.amt, absent: keep }",
"amt: { from: $.net, absent: keep }",
            "at: { from: kafka.offset, type: bigint }",
            "id: { from: key, type: bigint }",
            "ssn: { from: $.ssn, optional: true, store: false }",
            r#"via: { const: "$${x}", type: text }"#,
            "key: [id]\n    delete_when: tombstone\n    tables: evolve",
            "kafka: { topic: dead }",
        ],
        &[],
    );
    assert_holds(
        &[CONFLUENTS, BY_KEY, "topics=a pk.fields=id"],
        &["id: { from: key.id }"],
        &[],
    );
    assert_holds(
        &[DEBEZIUMS, "topics=a primary.key.mode=record_key"],
        &["upsert: public.a"],
        &["insert.mode"],
    );
    assert_holds(
        &[
            CONFLUENTS,
            BY_KEY,
            "topics=a pk.fields=id fields.whitelist=n auto.evolve=true",
        ],
        &[
            "sources: [a]\n    values:\n      id: { from: key.id }\n      \"n\": { from: $.n, absent: keep }\n    upsert",
        ],
        &["the changing of tables"],
    );
    assert_holds(
        &[
            DEBEZIUMS,
            "topics=a insert.mode=upsert primary.key.mode=kafka",
        ],
        &[
            "format: connect_json",
            r#"key: ["__connect_topic", "__connect_partition", "__connect_offset"]"#,
        ],
        &[],
    );
}

#[test]
fn what_would_change_a_row_and_cannot_be_said_is_listed() {
    assert_holds(
        &[
            DEBEZIUMS,
            "topics=a primary.key.mode=record_key insert.mode=update truncate.enabled=true use.time.zone=Asia/Tokyo
             consumer.override.sasl.jaas.config=hunter2
             transforms=m,u,p transforms.m.type=MaskField$Value transforms.m.fields=ssn
             transforms.u.type=ExtractNewRecordState transforms.u.delete.handling.mode=rewrite
             transforms.p.type=ReplaceField$Value transforms.p.predicate=x",
        ],
        &["# Not carried over: transforms.m: ", "types: [snapshot, create, update]"],
        &[
            "transforms.m",
            "transforms.p",
            "insert.mode",
            "consumer.override.sasl.jaas.config",
            "transforms.u.delete.handling.mode",
            "truncate.enabled",
            "use.time.zone",
        ],
    );
}
