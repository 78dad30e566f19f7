//! How a sink writes: by which key, whether it deletes, and whether it changes tables.

use super::Dialect;
use super::converters::KeyConverter;
use super::settings::Settings;
use super::values::{Values, member};
use crate::admin::draft::yaml::{listed, quoted};
use crate::config::{Format, Selector};

const COORDINATES: [(&str, &str, &str); 3] = [
    ("__connect_topic", "kafka.topic", "text"),
    ("__connect_partition", "kafka.partition", "integer"),
    ("__connect_offset", "kafka.offset", "bigint"),
];

pub struct Writing {
    key_mode: String,
    /// Empty if the record's key decides.
    key: Vec<String>,
    appends: bool,
    deletes: bool,
    /// The handler's `tables`.
    tables: Option<&'static str>,
}

impl Writing {
    pub fn take(settings: &mut Settings) -> Self {
        let mode = settings
            .take_word(&["insert.mode"])
            .unwrap_or("insert".into());
        if mode == "update" {
            settings.lose("insert.mode", "the pipeline also adds rows; to have it wait for them, list `values` and use `update`");
        }
        let has_basic_evolution =
            settings.take_word(&["schema.evolution"]).as_deref() == Some("basic");
        let tables = match (
            settings.take_flag("auto.create"),
            settings.take_flag("auto.evolve"),
        ) {
            _ if has_basic_evolution => Some("create"),
            (true, true) => Some("create"),
            (true, false) => {
                settings.lose("auto.evolve", "`tables: create` also adds columns");
                Some("create")
            }
            (false, true) => Some("evolve"),
            (false, false) => None,
        };
        Self {
            key_mode: settings
                .take_word(&["primary.key.mode", "pk.mode"])
                .unwrap_or("none".into()),
            key: settings.take_list(&["primary.key.fields", "pk.fields"]),
            appends: mode == "insert",
            deletes: settings.take_flag("delete.enabled"),
            tables,
        }
    }

    /// Whether a row is known by its own columns, as the rows of a change feed are.
    pub fn has_row_key(&self) -> bool {
        matches!(&*self.key_mode, "record_key" | "record_value")
    }

    /// What only the records can show.
    pub fn doubt_about_key(
        &self,
        converter: Option<KeyConverter>,
        reads_changes: bool,
    ) -> Option<&'static str> {
        Some(match (&*self.key_mode, &self.key[..], converter) {
            ("record_value", [_, ..], _) if reads_changes => {
                "The key must hold the source table's own. If it does not, list `values` in place of `columns: all`."
            }
            _ if reads_changes => return None,
            ("record_key", [], _) => {
                "Where a field is in the record's key and in its body, the body's is written. For the key's, select it in `values`."
            }
            ("record_key", [_], None | Some(KeyConverter::Structured(_))) => {
                "If the record's key is a single value, and has no fields, select it with `from: key`."
            }
            _ => return None,
        })
    }

    /// Adds the key's columns to `values`.
    pub fn select_key(
        &mut self,
        converter: Option<KeyConverter>,
        reads_changes: bool,
        values: &mut Values,
    ) {
        match (&*self.key_mode, converter, &self.key[..]) {
            ("none", ..) => self.key.clear(),
            ("kafka", ..) => {
                if self.key.len() != COORDINATES.len() {
                    self.key = COORDINATES.map(|(name, ..)| name.to_owned()).into();
                }
                for (name, (_, selector, of_type)) in self.key.iter().zip(COORDINATES) {
                    values.select(name, selector, Some(of_type));
                }
            }
            ("record_header", _, names) => {
                names
                    .iter()
                    .for_each(|name| values.select(name, &format!("header.{name}"), None));
            }
            ("record_key", ..) if reads_changes => {}
            ("record_key", Some(KeyConverter::Single(_, of_type)), [name]) => {
                values.select(name, "key", Some(of_type))
            }
            ("record_key", _, names) => {
                names
                    .iter()
                    .for_each(|name| values.select(name, &member(Selector::Key, name), None));
            }
            _ => {}
        }
        values.keep_key(&self.key);
    }

    /// The lines of a handler that follow its name and its sources.
    pub fn as_yaml(
        &self,
        target: &str,
        format: Format,
        dialect: Dialect,
        values: &Values,
        settings: &mut Settings,
    ) -> String {
        let reads_changes = format == Format::Debezium;
        let appends = self.appends && !reads_changes && !self.deletes;
        if self.appends && !appends {
            settings.lose("insert.mode", "the pipeline keeps one row for each key; for a row of each event, list `values` and use `insert`");
        }
        let is_listed =
            values.is_listed() && !target.contains('{') && (appends || !self.key.is_empty());
        if values.is_listed() && !is_listed {
            settings.lose(
                "the list of fields to write",
                "name one table and its key, and list its `values`",
            );
        }
        // A sink writes the fields that a record has.
        let if_absent = |name: &str| match appends && is_listed {
            _ if self.key.iter().any(|own| own == name) => "",
            true => ", optional: true",
            false => ", absent: keep",
        };
        let mut text = values.as_yaml(is_listed, |name| dialect.spell(name), if_absent);
        text += &format!(
            "    {}: {}\n",
            if appends { "insert" } else { "upsert" },
            quoted(target)
        );
        if !appends && !self.key.is_empty() {
            text += &format!(
                "    key: {}\n",
                listed(self.key.iter().map(|name| dialect.spell(name)))
            );
        }
        text += match (reads_changes, self.deletes) {
            (true, false) => {
                "    # The sink did not delete. Remove this line to.\n    types: [snapshot, create, update]\n"
            }
            (false, true) => "    delete_when: tombstone\n",
            _ => "",
        };
        match self.tables {
            Some(tables) if !is_listed && format != Format::Json => {
                text += &format!("    tables: {tables}\n")
            }
            Some(_) => settings.lose(
                "the changing of tables",
                "that needs `columns: all` and a schema; make the tables yourself",
            ),
            None => {}
        }
        text
    }
}
