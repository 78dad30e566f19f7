//! The table `balance`, and Counterfoil's pipeline for it.

use super::secured;
use super::traffic::{Format, Traffic};
use crate::course::Course;
use crate::support::database::Database;
use crate::support::topic::Topic;

const TABLE: &str = "CREATE TABLE balance (employee_id bigint PRIMARY KEY, version bigint NOT NULL, days float8, kind text, note text)";
const LISTED_COLUMNS: &str = "values: { employee_id: $.employee_id, version: $.version, days: $.days, kind: $.kind, note: $.note }
    key: [employee_id]
    newest_by: [version]";

pub fn course(traffic: &Traffic) -> Course {
    let (database, topic) = match traffic.tls {
        Some(_) => secured::database_and_topic(traffic.partitions),
        None => (Database::new(), Topic::new(traffic.partitions)),
    };
    database.run(TABLE);
    let course = Course::new(database, topic, traffic.delay);
    write(&course, traffic, "");
    course
}

/// Every other setting has its default.
pub fn write(course: &Course, traffic: &Traffic, settings: &str) {
    let Topic { name, brokers, .. } = &course.topic;
    let brokers = format!("brokers: '{brokers}'");
    let (url, kafka) = match traffic.tls {
        Some(true) => secured::settings(&course.database),
        Some(false) => (format!("{}&sslmode=disable", course.url), brokers),
        None => (course.url.clone(), brokers),
    };
    let format = traffic.format;
    let columns = match format {
        Format::Mirror => "columns: all",
        _ => LISTED_COLUMNS,
    };
    let source = format.source();
    let event = match format {
        Format::CloudEvents | Format::Debezium | Format::Mirror => "",
        _ => "event: { id: $.event_id, type: $.type, time: $.occurred_at }",
    };
    let registry = format
        .registry()
        .map(|registry| format!("registry: {{ url: '{}' }}", registry.url))
        .unwrap_or_default();
    let text = format!(
        "name: race
database: {{ url: '{url}' }}
kafka: {{ {kafka}, group: {name} }}
sources:
  - name: leave
    kafka: {{ topics: [{name}] }}
    {source}
    {event}
handlers:
  - name: balance
    {columns}
    upsert: balance
{registry}
{settings}"
    );
    std::fs::write(course.pipeline_file(), text).unwrap();
}

/// Makes the pipeline read something else than the topic.
pub fn replace_source(course: &Course, source: &str) {
    let topic = format!("kafka: {{ topics: [{}] }}", course.topic.name);
    let text = std::fs::read_to_string(course.pipeline_file()).unwrap();
    std::fs::write(course.pipeline_file(), text.replace(&topic, source)).unwrap();
}

/// Gives the handler other settings, which follow its name.
pub fn replace_handler(course: &Course, settings: &str) {
    let usual = format!("{LISTED_COLUMNS}\n    upsert: balance");
    let text = std::fs::read_to_string(course.pipeline_file()).unwrap();
    std::fs::write(course.pipeline_file(), text.replace(&usual, settings)).unwrap();
}
