//! A source's `webhook` section.

use std::time::Duration;

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::Secret;
use super::given::{Given, given, optional};
use super::http::read_url;
use super::keys;
use super::reader::Setting;
use super::yaml::Content;
use crate::model::named::named;
use crate::model::signature;

const TAKEN_PATHS: [&str; 3] = ["/metrics", "/healthz", "/readyz"];

#[derive(Clone)]
pub struct Webhook {
    pub path: String,
    pub verify: Verify,
    /// A signature by any of them will do.
    pub secrets: Vec<Secret>,
    /// How far a signed time may be from now.
    pub tolerance: Duration,
    /// Where the provider sends it, for those that sign that.
    pub url: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verify {
    None,
    Standard,
    Stripe,
    Github,
    Slack,
    Shopify,
    Paddle,
    Hubspot,
    Twilio,
    Sendgrid,
    Hmac(Hmac),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hmac {
    pub hash: Hash,
    pub header: String,
    pub prefix: String,
    pub is_base64: bool,
    pub timestamp_header: Option<String>,
    /// What is signed before the body and after it, with `{timestamp}` in one of them.
    pub around_body: [String; 2],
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
        let is_timed = verify.limits_age();
        let url = match (&verify, section.get("url")) {
            (Verify::Hubspot | Verify::Twilio, _) => section
                .require("url", "https://hooks.example.com/hooks/in")
                .and_then(read_public_url),
            (_, Some(url)) => url.refuse("this `verify` signs no address", "remove `url`"),
            (_, None) => Some(String::new()),
        };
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
            if verify == Verify::Sendgrid
                && secret
                    .reveal()
                    .is_ok_and(|text| signature::public_key(&text).is_none())
            {
                return setting.refuse(
                    "the secret is no public key in base64",
                    "copy SendGrid's verification key",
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
            url: url?,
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
            Verify::Slack => vec![given("id", "$.event_id"), optional("type", "$.event.type")],
            Verify::Shopify => vec![
                given("id", "header.X-Shopify-Webhook-Id"),
                given("type", "header.X-Shopify-Topic"),
            ],
            Verify::Paddle => vec![given("id", "$.event_id"), given("type", "$.event_type")],
            Verify::Sendgrid => vec![given("id", "$.sg_event_id"), given("type", "$.event")],
            Verify::Hubspot | Verify::Twilio | Verify::None | Verify::Hmac(_) => Vec::new(),
        }
    }
}

/// As it is written, since that is what the provider signs. The query is each request's own.
fn read_public_url(setting: Setting) -> Option<String> {
    match read_url(setting)?.query() {
        Some(_) => setting.refuse("`url` has a query", "remove it: each request's own is used"),
        None => setting.text(),
    }
}

impl Verify {
    fn limits_age(&self) -> bool {
        match self {
            Self::Standard | Self::Stripe | Self::Slack | Self::Paddle | Self::Hubspot => true,
            Self::Hmac(hmac) => hmac.timestamp_header.is_some(),
            Self::None | Self::Github | Self::Shopify | Self::Twilio | Self::Sendgrid => false,
        }
    }

    fn read(setting: Setting) -> Option<Self> {
        if !matches!(setting.content(), Content::Map(_)) {
            let named = [
                ("standard", Self::Standard),
                ("stripe", Self::Stripe),
                ("github", Self::Github),
                ("slack", Self::Slack),
                ("shopify", Self::Shopify),
                ("paddle", Self::Paddle),
                ("hubspot", Self::Hubspot),
                ("twilio", Self::Twilio),
                ("sendgrid", Self::Sendgrid),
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
        let timestamp_header = section.optional("timestamp_header", Setting::text)?;
        let usual = match timestamp_header {
            Some(_) => ["{timestamp}.", ""],
            None => ["", ""],
        };
        let around_body = section.or("signed", usual.map(String::from), |signed| {
            section.require("timestamp_header", "X-Timestamp")?;
            signed.parsed("text that holds {timestamp}, and {body} once", |text| {
                let (before, after) = text.split_once("{body}")?;
                let is_whole = text.contains("{timestamp}") && !after.contains("{body}");
                is_whole.then(|| [before, after].map(String::from))
            })
        });
        Some(Self::Hmac(Hmac {
            hash: hash?,
            header: header?,
            prefix: prefix?,
            is_base64: is_base64?,
            timestamp_header,
            around_body: around_body?,
        }))
    }
}
