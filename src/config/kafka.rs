//! The `kafka` section: the cluster, and librdkafka's settings.

use super::reader::{Setting, all};
use super::yaml::Content;
use super::{Secret, keys};

#[derive(Clone, Default)]
pub struct Kafka {
    pub brokers: String,
    pub group: String,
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
        Some(Self {
            brokers: brokers?.join(","),
            group: group?,
            properties: properties?,
            line: setting.line,
        })
    }

    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties
            .iter()
            .find(|property| property.name == name)
    }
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
