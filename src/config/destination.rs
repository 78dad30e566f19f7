//! The `destinations` of a pipeline file.

use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderName;
use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::Secret;
use super::reader::{Setting, all};
use super::source::read_topic;
use crate::model::named::named;

const DESTINATION_KEYS: &[&str] = &["name", "kafka", "http", "delivery", "timeout"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Destination {
    pub name: String,
    pub target: Target,
    pub delivery: Delivery,
    /// How long to wait for an acknowledgement.
    pub timeout: Duration,
    pub line: usize,
}

#[derive(Clone)]
pub enum Target {
    Kafka { topic: String },
    Http(Endpoint),
}

#[derive(Clone)]
pub struct Endpoint {
    /// May hold a secret.
    pub url: Url,
    pub headers: Vec<(HeaderName, Secret)>,
    /// Each signs every request.
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Delivery {
    AtLeastOnce,
    AtMostOnce,
}
named!(Delivery);

impl Destination {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(DESTINATION_KEYS)?;
        let name = section.require("name", "mailer").and_then(Setting::name);
        let delivery = section.or("delivery", Delivery::AtLeastOnce, |word| {
            word.choice(Delivery::NAMES, Delivery::named)
        });
        let timeout = section.or("timeout", DEFAULT_TIMEOUT, |timeout| {
            match timeout.duration()? {
                long if long > Duration::from_secs(300) => {
                    timeout.refuse("`timeout` is longer than 5 minutes", "shorten it")
                }
                timeout => Some(timeout),
            }
        });
        let target = match (section.get("kafka"), section.get("http")) {
            (Some(kafka), None) => Target::Kafka {
                topic: read_topic(kafka.section(&["topic"])?.require("topic", "notices")?)?,
            },
            (None, _) => Target::Http(Endpoint::read(
                section.require("http", "{ url: … }`, or `kafka: { topic: … }")?,
            )?),
            (Some(_), Some(http)) => {
                return http.refuse(
                    "a destination is `kafka` or `http`, and this is both",
                    "make it two",
                );
            }
        };
        Some(Self {
            name: name?,
            target,
            delivery: delivery?,
            timeout: timeout?,
            line: setting.line,
        })
    }
}

impl Endpoint {
    fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(&["url", "headers", "secret"])?;
        let url = section.require("url", "https://…").and_then(read_url);
        let headers = section.or("headers", Vec::new(), |headers| {
            all(headers
                .entries()?
                .into_iter()
                .map(|header| Some((read_header_name(header)?, Secret::read(header)?))))
        });
        let secrets = section.or("secret", Vec::new(), |secrets| secrets.list(Secret::read));
        Some(Self {
            url: url?,
            headers: headers?,
            secrets: secrets?,
        })
    }
}

pub(super) fn read_url(setting: Setting) -> Option<Url> {
    let url = Url::parse(&setting.text()?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.or_else(|| {
        setting.refuse(
            format!("`{}` is not an HTTP address", setting.key),
            "write https://host/path",
        )
    })
}

/// The key under which the setting stands.
pub(super) fn read_header_name(header: Setting) -> Option<HeaderName> {
    let cause = format!("`{}` cannot be the name of a header", header.key);
    header
        .key
        .parse()
        .ok()
        .or_else(|| header.refuse(cause, "use letters, digits, dashes and underscores"))
}
