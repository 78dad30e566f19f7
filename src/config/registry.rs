//! The `registry` section: a schema registry with Confluent's API.

use reqwest::Url;

use super::http::read_url;
use super::reader::Setting;
use super::{Secret, keys};

#[derive(Clone)]
pub struct Registry {
    pub url: Url,
    pub basic: Option<(String, Secret)>,
    pub token: Option<Secret>,
    /// Certificates to trust, in PEM.
    pub ca: Option<Secret>,
    pub line: usize,
}

impl Registry {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Registry>()?;
        let url = section
            .require("url", "https://registry:8081")
            .and_then(read_url);
        let basic = match section.get("username").or(section.get("password")) {
            Some(_) if section.get("token").is_some() => {
                setting.refuse("the registry has a password and a token", "keep one")
            }
            Some(_) => {
                let name = section.require("username", "…").and_then(Setting::text);
                name.zip(
                    section
                        .require("password", "${REGISTRY_PASSWORD}")
                        .and_then(Secret::read),
                )
                .map(Some)
            }
            None => Some(None),
        };
        let token = section.optional("token", Secret::read);
        let ca = section.optional("ca", Secret::read);
        Some(Self {
            url: url?,
            basic: basic?,
            token: token?,
            ca: ca?,
            line: setting.line,
        })
    }
}
