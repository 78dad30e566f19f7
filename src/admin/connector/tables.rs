//! The table that a sink writes each topic to.

use super::Dialect;
use super::transforms::Transforms;
use crate::pg::quote;

/// Stands for whatever a pattern's `*` matches.
const PROBE: &str = "zzprobezz";

pub struct Naming<'a> {
    pub dialect: Dialect,
    /// The sink's, with `${topic}` in it.
    pub format: String,
    /// Of a table whose name has none.
    pub schema: String,
    pub transforms: &'a Transforms,
    pub reads_changes: bool,
}

impl Naming<'_> {
    /// A handler's target. `None` if it cannot say what the sink does.
    pub fn target(&self, topic: &str) -> Option<String> {
        let name = match topic.contains('*') {
            true => self.for_pattern(topic)?,
            false => self.spelt(&self.transforms.routed(topic)),
        };
        let of_source = self.placeholder("debezium.table");
        let format = self.dialect.spell(&self.format);
        let full = format
            .replace("${topic}", &name)
            .replace("${source.table}", &of_source);
        let is_known = !full.contains("${") && (self.reads_changes || !full.contains("{debezium."));
        is_known.then(|| self.qualified(&full)).flatten()
    }

    /// What stands for the name of any topic that matches.
    fn for_pattern(&self, pattern: &str) -> Option<String> {
        // A router may expect another part before the table's name.
        let examples =
            [PROBE.to_owned(), format!("x.{PROBE}")].map(|fill| pattern.replace('*', &fill));
        let mut routed = examples
            .iter()
            .map(|topic| (topic, self.transforms.routed(topic)));
        match routed.find(|(topic, routed)| *topic != routed) {
            Some((_, routed)) if routed == PROBE => Some(self.placeholder("debezium.table")),
            Some((_, routed)) => (!routed.contains(PROBE)).then(|| self.spelt(&routed)),
            // Confluent's sink would take what stands before a dot for a schema.
            None if !self.dialect.is_debeziums
                && pattern.contains('.')
                && self.format.contains("${topic}") =>
            {
                None
            }
            None if self.dialect.is_debeziums
                && !self.dialect.folds_case
                && pattern.contains('.') =>
            {
                (pattern == pattern.to_lowercase()).then(|| "{kafka.topic|folded}".to_owned())
            }
            None => Some(self.placeholder("kafka.topic")),
        }
    }

    fn placeholder(&self, selector: &str) -> String {
        let folded = if self.dialect.folds_case {
            "|folded"
        } else {
            ""
        };
        format!("{{{selector}{folded}}}")
    }

    fn spelt(&self, topic: &str) -> String {
        match self.dialect.is_debeziums {
            true => self.dialect.spell(&topic.replace('.', "_")),
            false => self.dialect.spell(topic),
        }
    }

    fn qualified(&self, name: &str) -> Option<String> {
        let (fixed, chosen) = name.split_at(name.find('{').unwrap_or(name.len()));
        // Before the schema may stand the database.
        let mut parts = fixed.rsplit('.');
        let table = [parts.next()?, chosen].concat();
        let schema = parts.next().unwrap_or(&self.schema);
        match chosen {
            "" => Some(format!("{}.{}", as_sql(schema), as_sql(&table))),
            _ => Some(format!("{schema}.{table}")).filter(|_| !chosen.contains("}.")),
        }
    }
}

fn as_sql(name: &str) -> String {
    let is_plain = |own: char| own.is_ascii_lowercase() || own.is_ascii_digit() || own == '_';
    match name.chars().all(is_plain) && !name.starts_with(|first: char| first.is_ascii_digit()) {
        true => name.to_owned(),
        false => quote(name),
    }
}
