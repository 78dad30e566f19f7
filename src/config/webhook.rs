//! A source's `webhook` section.

use std::time::Duration;

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::Secret;
use super::given::{Given, given};
use super::keys;
use super::reader::Setting;
use super::yaml::Content;
use crate::model::named::named;
use crate::net::signature;

const TAKEN_PATHS: [&str; 3] = ["/metrics", "/healthz", "/readyz"];

#[derive(Clone)]
pub struct Webhook {
    pub path: String,
    pub verify: Verify,
    /// A signature by any of them will do.
    pub secrets: Vec<Secret>,
    /// How far a signed time may be from now.
    pub tolerance: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verify {
    None,
    Standard,
    Stripe,
    Github,
    Hmac(Hmac),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hmac {
    pub hash: Hash,
    pub header: String,
    pub prefix: String,
    pub is_base64: bool,
    /// The header that holds the time, and what is signed before the body, with `{timestamp}` in it.
    pub timed: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Hash {
    Sha256,
    Sha512,
    Sha1,
}
named!(Hash);

impl Webhook {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Webhook>()?;
        let is_path = |path: &str| {
            let is_plain = path
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte));
            path.starts_with('/') && is_plain && !TAKEN_PATHS.contains(&path)
        };
        let path = section.require("path", "/hooks/stripe").and_then(|path| {
            let expected =
                "a path such as /hooks/stripe, other than /metrics, /healthz and /readyz";
            path.parsed(expected, |path| is_path(path).then(|| path.to_owned()))
        });
        let tolerance = section.or("tolerance", Duration::from_secs(300), Setting::duration);
        let verify = Verify::read(section.require(
            "verify",
            "standard`, `stripe`, `github`, or, to take anyone's word, `none",
        )?)?;
        let is_timed = matches!(
            verify,
            Verify::Standard | Verify::Stripe | Verify::Hmac(Hmac { timed: Some(_), .. })
        );
        if let Some(tolerance) = section.get("tolerance").filter(|_| !is_timed) {
            return tolerance.refuse(
                "this `verify` signs no time, so `tolerance` does nothing",
                "remove it",
            );
        }
        let secret = |setting: Setting| {
            let secret = Secret::read(setting)?;
            if verify == Verify::Standard
                && secret
                    .reveal()
                    .is_ok_and(|text| signature::standard_key(&text).is_none())
            {
                return setting.refuse(
                    format!("the secret {}", signature::NOT_A_STANDARD_SECRET),
                    "copy it from the provider",
                );
            }
            Some(secret)
        };
        let secrets = match (&verify, section.get("secrets")) {
            (Verify::None, None) => Vec::new(),
            (Verify::None, Some(secrets)) => {
                return secrets.refuse(
                    "`verify: none` checks no secret",
                    "name the provider's scheme",
                );
            }
            _ => section
                .require("secrets", "[\"${WEBHOOK_SECRET}\"]")?
                .list(secret)?,
        };
        Some(Self {
            path: path?,
            verify,
            secrets,
            tolerance: tolerance?,
        })
    }

    /// The keys of `event` that the provider settles, with their selectors.
    pub(super) fn envelope(&self) -> Vec<Given> {
        match self.verify {
            Verify::Standard => vec![given("id", "header.webhook-id")],
            Verify::Stripe => vec![given("id", "$.id"), given("type", "$.type")],
            Verify::Github => vec![
                given("id", "header.X-GitHub-Delivery"),
                given("type", "header.X-GitHub-Event"),
            ],
            Verify::None | Verify::Hmac(_) => Vec::new(),
        }
    }
}

impl Verify {
    fn read(setting: Setting) -> Option<Self> {
        if !matches!(setting.content(), Content::Map(_)) {
            let named = [
                ("standard", Self::Standard),
                ("stripe", Self::Stripe),
                ("github", Self::Github),
                ("none", Self::None),
            ];
            let names = named.each_ref().map(|(name, _)| *name);
            return setting.choice(&names, |word| {
                named
                    .into_iter()
                    .find(|(name, _)| *name == word)
                    .map(|(_, verify)| verify)
            });
        }
        let section = setting.section_with(&[
            "hmac",
            "header",
            "prefix",
            "encoding",
            "timestamp_header",
            "signed",
        ])?;
        let hash = section.or("hmac", Hash::Sha256, |hash| hash.word());
        let header = section
            .require("header", "X-Signature")
            .and_then(Setting::text);
        let prefix = section.or("prefix", String::new(), Setting::text);
        let is_base64 = section.or("encoding", false, |encoding| {
            encoding.choice(&["hex", "base64"], |word| {
                ["hex", "base64"]
                    .contains(&word)
                    .then_some(word == "base64")
            })
        });
        let before_body = section.or("signed", "{timestamp}.".to_owned(), |signed| {
            section.require("timestamp_header", "X-Timestamp")?;
            signed.parsed("text that holds {timestamp} and ends in {body}", |text| {
                text.strip_suffix("{body}")
                    .filter(|start| start.contains("{timestamp}"))
                    .map(str::to_owned)
            })
        });
        let timed = section
            .optional("timestamp_header", Setting::text)?
            .zip(Some(before_body?));
        Some(Self::Hmac(Hmac {
            hash: hash?,
            header: header?,
            prefix: prefix?,
            is_base64: is_base64?,
            timed,
        }))
    }
}
