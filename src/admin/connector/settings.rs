//! A sink's settings. Each is taken out as it is carried over, so that what is left can be listed.

use std::collections::BTreeMap;

use serde::Serialize;

/// Settings that tune the sink, or say how it meets failures. A pipeline has its own ways.
const NEEDLESS: &[&str] = &[
    "batch.size",
    "connection.",
    "consumer.override.fetch.",
    "consumer.override.heartbeat.",
    "consumer.override.max.",
    "consumer.override.session.",
    "db.name",
    "dialect.name",
    "dialect.postgres.unnest.",
    "errors.",
    "flush.",
    "hibernate.",
    "max.retries",
    "retry.backoff.ms",
    "table.types",
    "tasks.max",
    "use.reduction.buffer",
];

pub struct Settings {
    unread: BTreeMap<String, String>,
    lost: Vec<Lost>,
}

/// A setting that the pipeline does not follow. Its value is not told, since it may be a secret.
#[derive(Serialize)]
pub struct Lost {
    pub setting: String,
    pub advice: String,
}

impl Settings {
    pub fn new(unread: BTreeMap<String, String>) -> Self {
        Self {
            unread,
            lost: Vec::new(),
        }
    }

    /// `None` for one that is empty too.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let value = self.unread.remove(name)?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The first that is set, of the names that different sinks and versions have for one setting.
    pub fn take_any(&mut self, names: &[&str]) -> Option<String> {
        let values: Vec<_> = names.iter().filter_map(|name| self.take(name)).collect();
        values.into_iter().next()
    }

    /// In lower case.
    pub fn take_word(&mut self, names: &[&str]) -> Option<String> {
        self.take_any(names).map(|word| word.to_lowercase())
    }

    pub fn take_flag(&mut self, name: &str) -> bool {
        self.take_word(&[name]).is_some_and(|word| word == "true")
    }

    pub fn take_list(&mut self, names: &[&str]) -> Vec<String> {
        let list = self.take_any(names).unwrap_or_default();
        let items = list
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty());
        items.map(String::from).collect()
    }

    /// Takes it only if it has a value that the pipeline follows anyway.
    pub fn accept(&mut self, name: &str, values: &[&str]) {
        let is_among = |own: &String| {
            values
                .iter()
                .any(|value| value.eq_ignore_ascii_case(own.trim()))
        };
        if self.unread.get(name).is_some_and(is_among) {
            self.unread.remove(name);
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(name)
    }

    /// Lists the setting as lost, and with it all those beneath its name.
    pub fn lose(&mut self, setting: &str, advice: &str) {
        let beneath = format!("{setting}.");
        self.unread
            .retain(|name, _| name != setting && !name.starts_with(&beneath));
        if self.lost.iter().all(|known| known.setting != setting) {
            self.lost.push(Lost {
                setting: setting.to_owned(),
                advice: advice.to_owned(),
            });
        }
    }

    pub fn into_lost(self) -> Vec<Lost> {
        let is_needed = |name: &String| !NEEDLESS.iter().any(|start| name.starts_with(start));
        let lost = |setting: String| Lost {
            advice: advice_for(&setting).to_owned(),
            setting,
        };
        let unread = self.unread.into_keys().filter(is_needed).map(lost);
        self.lost.into_iter().chain(unread).collect()
    }
}

fn advice_for(setting: &str) -> &'static str {
    if setting.starts_with("consumer.override.") || setting.starts_with("kafka.") {
        "put what Kafka's login needs in kafka.properties"
    } else if setting.contains("registry") || setting.contains("auth") {
        "put what the registry needs in `registry`"
    } else if setting.contains("time") && setting.contains("zone") {
        "times are written in UTC; give a value `zone` for another"
    } else {
        "a pipeline has no such setting"
    }
}
