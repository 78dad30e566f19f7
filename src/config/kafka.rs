//! The `kafka` section: the cluster, and librdkafka's settings.

use super::reader::{Setting, all};
use super::yaml::Content;
use super::{Cloud, Secret, keys};

#[derive(Clone, Default)]
pub struct Kafka {
    pub brokers: String,
    pub group: String,
    pub auth: Option<Cloud>,
    pub properties: Vec<Property>,
    pub line: usize,
}

/// A librdkafka setting. The value may be a secret.
#[derive(Clone)]
pub struct Property {
    pub name: String,
    /// As it was when it was last read.
    pub value: String,
    /// Where a value that can be rotated is read from.
    pub file: Option<Secret>,
    pub line: usize,
}

impl Kafka {
    pub(super) fn read(setting: Setting, pipeline_name: &str) -> Option<Self> {
        let section = setting.section::<keys::Kafka>()?;
        let brokers = section
            .require("brokers", "localhost:9092")
            .and_then(|brokers| brokers.list(Setting::text));
        let group = section.or("group", pipeline_name.to_owned(), Setting::text);
        let properties = section.or("properties", Vec::new(), |properties| {
            all(properties.entries()?.into_iter().map(Property::read))
        });
        let auth = section.optional("auth", Setting::word)?;
        let mut properties: Vec<Property> = properties?;
        if auth.is_some() {
            add_token_login(setting, &mut properties)?;
        }
        Some(Self {
            brokers: brokers?.join(","),
            group: group?,
            auth,
            properties,
            line: setting.line,
        })
    }

    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties
            .iter()
            .find(|property| property.name == name)
    }
}

/// Each cloud takes its token by OAUTHBEARER, over TLS.
fn add_token_login(kafka: Setting, properties: &mut Vec<Property>) -> Option<()> {
    const IMPLIED: [(&str, &str); 2] = [
        ("security.protocol", "sasl_ssl"),
        ("sasl.mechanism", "OAUTHBEARER"),
    ];
    let is_implied = |own: &Property| {
        IMPLIED
            .iter()
            .any(|(name, value)| own.name == *name && own.value.eq_ignore_ascii_case(value))
    };
    properties.retain(|own| !is_implied(own));
    let is_of_login =
        |own: &&Property| own.name == "security.protocol" || own.name.starts_with("sasl.");
    if let Some(other) = properties.iter().find(is_of_login) {
        let cause = format!(
            "`auth` logs in by itself, and does not go with `{}`",
            other.name
        );
        return kafka.at(other.line).refuse(cause, "remove one of them");
    }
    properties.extend(IMPLIED.map(|(name, value)| Property {
        name: name.to_owned(),
        value: value.to_owned(),
        file: None,
        line: kafka.line,
    }));
    Some(())
}

impl Property {
    pub(super) fn read(entry: Setting) -> Option<Self> {
        let (value, file) = match entry.content() {
            Content::Map(_) => {
                let file = Secret::read(entry)?;
                (
                    file.reveal()
                        .map_or_else(|cause| entry.refuse(cause, "restore the file"), Some)?,
                    Some(file),
                )
            }
            _ => (entry.expanded()?, None),
        };
        Some(Self {
            name: entry.key.to_owned(),
            value,
            file,
            line: entry.line,
        })
    }

    /// The value by its file as that is now. The error names only the path.
    pub fn current(&self) -> Result<String, String> {
        self.file
            .as_ref()
            .map_or_else(|| Ok(self.value.clone()), Secret::reveal)
    }
}
