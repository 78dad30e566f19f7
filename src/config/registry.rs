//! The `registry` section: where schemas are kept, and how to get in.

use reqwest::Url;
use reqwest::header::HeaderName;

use super::http::{read_header_name, read_url};
use super::reader::{Section, Setting, all};
use super::words::{ApicurioIds, RegistryKind};
use super::{Property, Secret, keys};

#[derive(Clone)]
pub struct Registry {
    pub api: RegistryApi,
    /// With the context, if there is one.
    pub url: Url,
    pub login: RegistryLogin,
    pub headers: Vec<(HeaderName, Secret)>,
    /// Certificates to trust, in PEM.
    pub ca: Option<Secret>,
    /// The client's certificate and its key, in PEM.
    pub identity: Option<[Secret; 2]>,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegistryApi {
    Confluent,
    Apicurio {
        is_v2: bool,
        /// Otherwise a record starts with the id of its schema's content.
        has_global_ids: bool,
        id_bytes: usize,
    },
    Glue {
        region: String,
    },
}

#[derive(Clone)]
pub enum RegistryLogin {
    None,
    Basic(String, Secret),
    Token(Secret),
    OAuth(Box<OAuthClient>),
}

/// For OAuth's client credentials grant.
#[derive(Clone)]
pub struct OAuthClient {
    pub url: Url,
    pub client_id: Property,
    pub client_secret: Property,
    pub scope: Option<String>,
    pub ca_file: Option<String>,
}

impl Registry {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Registry>()?;
        let kind = section.or("kind", RegistryKind::Confluent, Setting::word)?;
        refuse_foreign_keys(section, kind);
        let address = match kind {
            RegistryKind::Confluent => read_confluent(section),
            RegistryKind::Apicurio => read_apicurio(section),
            RegistryKind::Glue => read_glue(section),
        };
        let login = read_login(section);
        let headers = section.or("headers", Vec::new(), |headers| {
            let header = |entry| read_header_name(entry).zip(Secret::read(entry));
            all(headers.entries()?.into_iter().map(header))
        });
        let ca = section.optional("ca", Secret::read);
        let identity = match section.get("certificate").or(section.get("key")) {
            Some(_) => {
                let part = |key| Secret::read(section.require(key, "{ file: PATH }")?);
                part("certificate")
                    .zip(part("key"))
                    .map(|parts| Some(parts.into()))
            }
            None => Some(None),
        };
        let (api, url) = address?;
        Some(Self {
            api,
            url,
            login: login?,
            headers: headers?,
            ca: ca?,
            identity: identity?,
            line: setting.line,
        })
    }
}

fn refuse_foreign_keys(section: Section, kind: RegistryKind) {
    let foreign: &[&str] = match kind {
        RegistryKind::Confluent => &["ids", "id_bytes", "region"],
        RegistryKind::Apicurio => &["context", "region"],
        RegistryKind::Glue => &[
            "context", "ids", "id_bytes", "username", "password", "token", "oauth",
        ],
    };
    for setting in foreign.iter().filter_map(|key| section.get(key)) {
        let cause = format!("this `kind` of registry has no `{}`", setting.key);
        setting.refuse::<()>(cause, "remove it, or correct `kind`");
    }
}

fn read_confluent(section: Section) -> Option<(RegistryApi, Url)> {
    let mut url = read_url(section.require("url", "https://registry:8081")?)?;
    let context = section.optional("context", Setting::text)?;
    let context = context.as_deref().map(|name| name.trim_start_matches('.'));
    if let Some(name) = context.filter(|name| !name.is_empty()) {
        let mut path = url.path_segments_mut().ok()?;
        path.pop_if_empty()
            .extend(["contexts", &format!(".{name}")]);
    }
    Some((RegistryApi::Confluent, url))
}

/// Its serializers changed their defaults with its API's version.
fn read_apicurio(section: Section) -> Option<(RegistryApi, Url)> {
    let setting = section.require("url", "https://registry/apis/registry/v3")?;
    let url = read_url(setting)?;
    let is_v2 = match url.path().trim_end_matches('/').rsplit('/').next() {
        Some("v2") => true,
        Some("v3") => false,
        _ => {
            return setting.refuse(
                "the address has no version of Apicurio's API",
                "end it in /apis/registry/v3, or v2",
            );
        }
    };
    let (usual_ids, usual_bytes) = if is_v2 {
        (ApicurioIds::Global, 8)
    } else {
        (ApicurioIds::Content, 4)
    };
    let ids = section.or("ids", usual_ids, Setting::word);
    let id_bytes = section.or("id_bytes", usual_bytes, |bytes| {
        bytes.parsed("4 or 8", |text| {
            text.parse().ok().filter(|bytes| matches!(bytes, 4 | 8))
        })
    });
    let api = RegistryApi::Apicurio {
        is_v2,
        has_global_ids: ids? == ApicurioIds::Global,
        id_bytes: id_bytes?,
    };
    Some((api, url))
}

fn read_glue(section: Section) -> Option<(RegistryApi, Url)> {
    let region = section.require("region", "eu-west-1")?.name()?;
    let url = match section.get("url") {
        Some(url) => read_url(url)?,
        None => Url::parse(&format!("https://glue.{region}.amazonaws.com")).ok()?,
    };
    Some((RegistryApi::Glue { region }, url))
}

fn read_login(section: Section) -> Option<RegistryLogin> {
    let basic = section.get("username").or(section.get("password"));
    match (basic, section.get("token"), section.get("oauth")) {
        (None, None, None) => Some(RegistryLogin::None),
        (Some(_), None, None) => {
            let name = section.require("username", "…").and_then(Setting::text);
            let password = section.require("password", "${REGISTRY_PASSWORD}");
            Some(RegistryLogin::Basic(name?, Secret::read(password?)?))
        }
        (None, Some(token), None) => Secret::read(token).map(RegistryLogin::Token),
        (None, None, Some(oauth)) => {
            Some(RegistryLogin::OAuth(Box::new(OAuthClient::read(oauth)?)))
        }
        (Some(_), Some(second), None) => {
            second.refuse("the registry has a password and a token", "keep one")
        }
        (_, _, Some(oauth)) => {
            oauth.refuse("the registry has `oauth` and another login", "keep one")
        }
    }
}

impl OAuthClient {
    fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::OAuth>()?;
        let url = section
            .require("token_url", "https://login.example.com/token")
            .and_then(read_url);
        let client_id = section.require("client_id", "…").and_then(Property::read);
        let client_secret = section
            .require("client_secret", "${REGISTRY_SECRET}")
            .and_then(Property::read);
        let scope = section.optional("scope", Setting::text);
        let ca_file = section.optional("ca_file", Setting::text);
        Some(Self {
            url: url?,
            client_id: client_id?,
            client_secret: client_secret?,
            scope: scope?,
            ca_file: ca_file?,
        })
    }
}
