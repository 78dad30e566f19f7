//! The transforms that a sink applies to each record.

use regex::Regex;

use super::settings::Settings;
use super::values::Values;

#[derive(Default)]
pub struct Transforms {
    /// Whether it takes the rows out of Debezium's envelopes.
    pub unwraps: bool,
    /// Each rewrites a topic's name, if it matches all of it.
    routers: Vec<(Regex, String)>,
}

impl Transforms {
    /// What they do to fields goes to `values`.
    pub fn take(settings: &mut Settings, values: &mut Values) -> Self {
        let mut transforms = Self::default();
        for name in settings.take_list(&["transforms"]) {
            let name = format!("transforms.{name}");
            let is_conditional = settings.has(&format!("{name}.predicate"));
            if is_conditional || transforms.take_one(settings, &name, values).is_none() {
                settings.lose(&name, "do the same with the handler's `values` or `when`");
            }
        }
        transforms
    }

    pub fn routed(&self, topic: &str) -> String {
        let route = |topic: String, (expression, replacement): &(Regex, String)| {
            expression.replace(&topic, replacement).into_owned()
        };
        self.routers.iter().fold(topic.to_owned(), route)
    }

    fn take_one(&mut self, settings: &mut Settings, name: &str, values: &mut Values) -> Option<()> {
        let own = |key: &str| format!("{name}.{key}");
        match settings.take(&own("type"))?.rsplit('.').next()? {
            "ExtractNewRecordState" => {
                self.unwraps = true;
                settings.accept(&own("drop.tombstones"), &["false"]);
                settings.accept(&own("delete.handling.mode"), &["none"]);
                settings.accept(&own("delete.tombstone.handling.mode"), &["tombstone"]);
            }
            "RegexRouter" => {
                let whole = Regex::new(&format!("^(?:{})$", settings.take(&own("regex"))?)).ok()?;
                // Java reads `$1_old` as a group and text, and this library as one name.
                let group = Regex::new(r"\$(\d)").ok()?;
                let replacement = settings.take(&own("replacement"))?;
                self.routers.push((
                    whole,
                    group.replace_all(&replacement, "$${$1}").into_owned(),
                ));
            }
            "ReplaceField$Value" => {
                values.keep_only(settings.take_list(&[&own("include"), &own("whitelist")]));
                for field in settings.take_list(&[&own("exclude"), &own("blacklist")]) {
                    values.leave_out(&field);
                }
                let renames = settings.take_list(&[&own("renames")]);
                let pairs = renames.iter().map(|pair| pair.split_once(':'));
                values.rename(&pairs.collect::<Option<Vec<_>>>()?);
            }
            "InsertField$Value" => {
                // A last `!` or `?` says whether the field is required.
                let mut field = |key| {
                    Some(
                        settings
                            .take(&own(key))?
                            .trim_end_matches(['!', '?'])
                            .to_owned(),
                    )
                };
                for (key, selector, of_type) in [
                    ("topic.field", "kafka.topic", "text"),
                    ("partition.field", "kafka.partition", "integer"),
                    ("offset.field", "kafka.offset", "bigint"),
                    ("timestamp.field", "kafka.timestamp", "timestamp"),
                ] {
                    if let Some(name) = field(key) {
                        values.select(&name, selector, Some(of_type));
                    }
                }
                if let Some(name) = field("static.field") {
                    values.constant(&name, &settings.take(&own("static.value"))?);
                }
            }
            _ => return None,
        }
        Some(())
    }
}
