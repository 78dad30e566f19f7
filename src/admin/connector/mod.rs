//! Turns the configuration of Confluent's or Debezium's JDBC sink into a pipeline.

mod converters;
mod settings;
mod tables;
#[cfg(test)]
mod tests;
mod topics;
mod transforms;
mod values;
mod writing;

use std::collections::BTreeMap;

pub use self::settings::Lost;

use self::converters::Converters;
use self::settings::Settings;
use self::tables::Naming;
use self::transforms::Transforms;
use self::values::Values;
use self::writing::Writing;
use super::Error;
use super::draft::yaml::{listed, quoted};
use super::init::{Draft, pipeline_name};
use crate::config::Format;

/// Where the sink's name for a table cannot be carried over. `check` refuses it.
const NO_TABLE: &str = "your_schema.your_table";

pub struct Converted {
    pub draft: Draft,
    pub lost: Vec<Lost>,
}

/// What differs between the sinks.
#[derive(Clone, Copy)]
struct Dialect {
    is_debeziums: bool,
    /// Whether it leaves names unquoted, so that Postgres reads them in lower case.
    folds_case: bool,
}

impl Dialect {
    fn take(settings: &mut Settings) -> Result<Self, Error> {
        let class = settings.take("connector.class").unwrap_or_default();
        if !class.contains("JdbcSink") && class != "PostgresSink" {
            return Err(Error::bad_request(
                "this is no JDBC sink's configuration: its connector.class is another, or missing",
                "give the JSON of GET /connectors/NAME, a KafkaConnector, or a file that ends in .properties",
            ));
        }
        let is_debeziums = class.starts_with("io.debezium.");
        let folds_case = match is_debeziums {
            true => !settings.take_flag("quote.identifiers"),
            false => settings.take_word(&["quote.sql.identifiers"]).as_deref() == Some("never"),
        };
        Ok(Self {
            is_debeziums,
            folds_case,
        })
    }

    fn spell(self, name: &str) -> String {
        if self.folds_case {
            name.to_lowercase()
        } else {
            name.to_owned()
        }
    }
}

/// Connects to nothing, and copies no secret.
pub fn convert(
    name: &str,
    brokers: &str,
    settings: BTreeMap<String, String>,
) -> Result<Converted, Error> {
    let mut settings = Settings::new(settings);
    let dialect = Dialect::take(&mut settings)?;
    let schema = take_schema(&mut settings)?;
    let mut notes = Vec::new();
    let mut text = preamble(name, brokers, &mut settings, &mut notes);

    let converters = Converters::take(&mut settings);
    let mut values = Values::default();
    let transforms = Transforms::take(&mut settings, &mut values);
    take_field_lists(&mut settings, &mut values);
    let mut writing = Writing::take(&mut settings);
    let format = choose_format(dialect, &converters, &transforms, &writing, &mut notes);
    let reads_changes = format == Format::Debezium;
    writing.select_key(converters.key, reads_changes, &mut values);
    notes.extend(
        writing
            .doubt_about_key(converters.key, reads_changes)
            .map(String::from),
    );

    let naming = Naming {
        dialect,
        format: settings
            .take_any(&["collection.name.format", "table.name.format"])
            .unwrap_or("${topic}".into()),
        schema,
        transforms: &transforms,
        reads_changes,
    };
    let mut sources = String::new();
    let mut handlers = String::new();
    let topics = topics::take(&mut settings);
    for (place, (target, topics)) in by_target(topics, &naming, &mut settings).iter().enumerate() {
        if !dialect.is_debeziums && target.contains("{kafka.topic") {
            settings.lose("topics.regex", "the sink takes what stands before a topic's dot for a schema; give such a topic a handler of its own");
        }
        let name = source_name(topics, place);
        sources += &source(&name, topics, format, &converters);
        handlers += &format!("  - name: {name}\n    sources: [{name}]\n");
        handlers += &writing.as_yaml(target, format, dialect, &values, &mut settings);
    }
    text += &converters.registry;
    text += &format!("\nsources:\n{sources}\nhandlers:\n{handlers}");
    text += &dead_letters(&mut settings);

    for name in ["db.timezone", "database.time_zone", "use.time.zone"] {
        settings.accept(name, &["UTC"]);
    }
    let keeps_nulls = settings.take_word(&["value.converter.replace.null.with.default"]);
    if keeps_nulls.as_deref() != Some("false") && converters.value == Some(Format::ConnectJson) {
        notes.push(
            "A null stays NULL, where the sink wrote the default that its schema gives.".into(),
        );
    }
    settings.accept("truncate.enabled", &["false"]);
    settings.accept("consumer.override.auto.offset.reset", &["earliest"]);
    let lost = settings.into_lost();
    let text = lost.iter().map(as_comment).collect::<String>() + &text;
    Ok(Converted {
        draft: Draft { text, notes },
        lost,
    })
}

/// That of a table whose name has none.
fn take_schema(settings: &mut Settings) -> Result<String, Error> {
    let url = settings.take("connection.url").unwrap_or_default();
    if url.starts_with("jdbc:") && !url.contains("postgres") && !url.starts_with("jdbc:${") {
        return Err(Error::bad_request(
            "this sink's connection.url is not of Postgres, and a pipeline writes nowhere else",
            "convert a sink that writes to Postgres",
        ));
    }
    let path = url
        .split(['?', '&'])
        .find_map(|part| part.strip_prefix("currentSchema="));
    Ok(path
        .and_then(|path| path.split(',').next())
        .unwrap_or("public")
        .to_owned())
}

fn preamble(name: &str, brokers: &str, settings: &mut Settings, notes: &mut Vec<String>) -> String {
    let name = quoted(&pipeline_name(name));
    let brokers = serde_json::Value::from(format!("${{KAFKA_BROKERS:-{brokers}}}"));
    let usual_group = settings.take("name").map(|name| format!("connect-{name}"));
    let group = match settings.take("consumer.override.group.id").or(usual_group) {
        Some(group) => {
            notes.push("It takes over the sink's offsets, so stop the sink first.".into());
            format!(
                "  # The sink's. Without it, the topics are read from their start.\n  group: {}\n",
                quoted(&group)
            )
        }
        None => {
            notes.push("It reads the topics from their start. To go on from the sink's offsets, set kafka.group.".into());
            String::new()
        }
    };
    format!(
        "name: {name}\ndatabase:\n  url: ${{DATABASE_URL}}\nkafka:\n  brokers: {brokers}\n{group}"
    )
}

fn take_field_lists(settings: &mut Settings, values: &mut Values) {
    for name in [
        "fields.whitelist",
        "field.include.list",
        "field.exclude.list",
    ] {
        let fields = settings.take_list(&[name]);
        if fields.iter().any(|field| field.contains(':')) {
            settings.lose(
                name,
                "it names topics; give the handler of each its own `values`",
            );
        } else if name.contains("exclude") {
            fields.iter().for_each(|field| values.leave_out(field));
        } else {
            values.keep_only(fields);
        }
    }
}

fn choose_format(
    dialect: Dialect,
    converters: &Converters,
    transforms: &Transforms,
    writing: &Writing,
    notes: &mut Vec<String>,
) -> Format {
    let plain = converters.value.unwrap_or(Format::ConnectJson);
    let name = plain.name();
    if converters.value.is_none() {
        notes.push("The value's converter is not known. Unless it is Connect's JSON with schemas, correct `format`.".into());
    }
    if transforms.unwraps {
        return Format::Debezium;
    }
    // That sink takes either kind of record, so its settings do not say.
    if dialect.is_debeziums && writing.has_row_key() {
        notes.push(format!(
            "The topics are taken for Debezium's changes. If they hold plain records, set `format: {name}` \
             and `event: {{ id: position }}`; and to delete, `delete_when: tombstone`."
        ));
        return Format::Debezium;
    }
    notes.push("As in the sink, a producer's repeat applies again, and the last arrival wins. Set event.id and newest_by to end that.".into());
    plain
}

/// The topics of each table, in their first order.
fn by_target(
    topics: Vec<String>,
    naming: &Naming,
    settings: &mut Settings,
) -> Vec<(String, Vec<String>)> {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for topic in topics {
        let target = naming.target(&topic).unwrap_or_else(|| {
            settings.lose(
                "the names of tables",
                &format!("replace `{NO_TABLE}`, with a handler for each table if need be"),
            );
            NO_TABLE.to_owned()
        });
        match groups.iter_mut().find(|(known, _)| *known == target) {
            Some((_, topics)) => topics.push(topic),
            None => groups.push((target, vec![topic])),
        }
    }
    if groups.is_empty() {
        groups.push((naming.target("*").unwrap_or(NO_TABLE.into()), Vec::new()));
    }
    groups
}

fn source_name(topics: &[String], place: usize) -> String {
    match topics {
        [only] if !only.contains('*') && only.len() <= 100 => quoted(only),
        _ => format!("topics-{}", place + 1),
    }
}

fn source(name: &str, topics: &[String], format: Format, converters: &Converters) -> String {
    let mut text = format!(
        "  - name: {name}\n    kafka: {{ topics: {} }}\n    format: {}\n",
        listed(topics),
        format.name()
    );
    if let Some(key_format) = converters.key_format(format) {
        text += &format!("    key_format: {key_format}\n");
    }
    if format != Format::Debezium {
        text += "    event: { id: position }\n";
    }
    text
}

fn dead_letters(settings: &mut Settings) -> String {
    let Some(topic) = settings.take("errors.deadletterqueue.topic.name") else {
        return String::new();
    };
    let destination = format!(
        "  - {{ name: dead-letters, kafka: {{ topic: {} }} }}",
        quoted(&topic)
    );
    format!("\ndestinations:\n{destination}\nfailures: {{ publish_to: dead-letters }}\n")
}

fn as_comment(lost: &Lost) -> String {
    format!(
        "# Not carried over: {}: {}\n",
        lost.setting.escape_debug(),
        lost.advice
    )
}
