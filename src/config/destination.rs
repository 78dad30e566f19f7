//! The `destinations` of a pipeline file.

use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderName;

use super::http::{read_header_name, read_url};
use super::reader::{Setting, all};
use super::topic::read_topic;
use super::{Delivery, Secret, keys};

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

impl Destination {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Destination>()?;
        let name = section.require("name", "mailer").and_then(Setting::name);
        let delivery = section.or("delivery", Delivery::AtLeastOnce, |word| word.word());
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
                topic: read_topic(kafka)?,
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
        let section = setting.section::<keys::HttpDestination>()?;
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
