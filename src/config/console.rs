//! The `console` section: who may use the console, and what no one sees in it.

use reqwest::Url;

use super::http::{is_loopback, read_url};
use super::reader::{Setting, all};
use super::{Mask, Role, Secret, keys};

#[derive(Clone, Default)]
pub struct Console {
    /// Where people reach it, if that is through a proxy.
    pub url: Option<Url>,
    pub auth: Option<Auth>,
    pub mask: Mask,
}

#[derive(Clone)]
pub struct Auth {
    pub tokens: Vec<Token>,
    pub oidc: Option<Oidc>,
    pub line: usize,
}

#[derive(Clone)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub token: Secret,
    pub line: usize,
}

#[derive(Clone)]
pub struct Oidc {
    /// As it is written, since the provider's own spelling must equal it.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Secret,
    /// Besides `openid`.
    pub scopes: Vec<String>,
    /// The claim whose values `roles` lists.
    pub claim: String,
    pub roles: Vec<(Role, String)>,
    /// Certificates to trust, in PEM.
    pub ca: Option<Secret>,
}

impl Console {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Console>()?;
        let url = section.optional("url", read_origin);
        let auth = section.optional("auth", Auth::read);
        let mask = section.or("mask", Mask::default(), Mask::read);
        let auth = auth?;
        if auth.as_ref().is_some_and(|auth| auth.oidc.is_some()) {
            section.require("url", "https://counterfoil.example.com")?;
        }
        Some(Self {
            url: url?,
            auth,
            mask: mask?,
        })
    }
}

fn read_origin(setting: Setting) -> Option<Url> {
    let url = read_url(setting)?;
    if url.path() != "/" || url.query().is_some() {
        return setting.refuse(
            "the console cannot be served under a path",
            "give it a host name of its own, such as https://counterfoil.example.com",
        );
    }
    Some(url)
}

impl Auth {
    /// Lets this one token in, as an admin.
    pub fn of_token(name: String, token: String) -> Self {
        Self {
            tokens: vec![Token {
                name,
                role: Role::Admin,
                token: Secret::inline(token),
                line: 0,
            }],
            oidc: None,
            line: 0,
        }
    }

    fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Auth>()?;
        let oidc = section.optional("oidc", Oidc::read);
        if section.get("oidc").is_none() {
            section.require(
                "tokens",
                "[{ name: support, role: operator, token: \"${TOKEN}\" }]`, or `oidc: …",
            )?;
        }
        let tokens = section.or("tokens", Vec::new(), |list| list.list(Token::read))?;
        for (index, token) in tokens.iter().enumerate() {
            let is_same = |other: &&Token| other.token.reveal() == token.token.reveal();
            if let Some(other) = tokens[..index].iter().find(is_same) {
                return setting.at(token.line).refuse(
                    format!("`{}` has the same token as `{}`", token.name, other.name),
                    "give each its own, so that the record can tell them apart",
                );
            }
        }
        Some(Self {
            tokens,
            oidc: oidc?,
            line: setting.line,
        })
    }
}

impl Token {
    fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Token>()?;
        let name = section.require("name", "support").and_then(Setting::text);
        let role = section.require("role", "operator").and_then(Setting::word);
        let token = section.require("token", "${TOKEN}").and_then(Secret::read);
        Some(Self {
            name: name?,
            role: role?,
            token: token?,
            line: setting.line,
        })
    }
}

impl Oidc {
    fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Oidc>()?;
        let issuer = section
            .require("issuer", "https://login.example.com")
            .and_then(read_issuer);
        let client_id = section
            .require("client_id", "counterfoil")
            .and_then(Setting::text);
        let client_secret = section
            .require("client_secret", "${CLIENT_SECRET}")
            .and_then(Secret::read);
        let usual_scopes = vec!["email".to_owned(), "profile".to_owned()];
        let scopes = section.or("scopes", usual_scopes, |list| list.list(Setting::text));
        let claim = section.or("claim", "groups".to_owned(), Setting::text);
        let roles = section
            .require("roles", "{ operator: [support] }")
            .and_then(read_roles);
        let ca = section.optional("ca", Secret::read);
        Some(Self {
            issuer: issuer?,
            client_id: client_id?,
            client_secret: client_secret?,
            scopes: scopes?,
            claim: claim?,
            roles: roles?,
            ca: ca?,
        })
    }
}

fn read_issuer(setting: Setting) -> Option<String> {
    let url = read_url(setting)?;
    if url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) {
        return setting.refuse(
            "over plain HTTP, anyone on the way could pose as the issuer",
            "use https://",
        );
    }
    setting.text()
}

fn read_roles(setting: Setting) -> Option<Vec<(Role, String)>> {
    let section = setting.section::<keys::Roles>()?;
    let of_role = |&role: &Role| {
        let read = |value: Setting| Some((role, value.text()?));
        section.or(role.name(), Vec::new(), |list| list.list(read))
    };
    let roles = all(Role::ALL.iter().map(of_role))?.concat();
    if roles.is_empty() {
        return setting.refuse(
            "`roles` lets no one in",
            "add one, as in `operator: [support]`",
        );
    }
    Some(roles)
}
