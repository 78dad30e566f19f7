//! What a person has shown, and the role that it gives.

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::config::{Auth, Role, Token};
use crate::console::state::Console;

/// Its role is looked up for each request, so a changed file counts at once.
#[derive(Serialize, Deserialize)]
pub enum Credential {
    Token(String),
    /// With the values of the claim that give some role.
    Oidc {
        name: String,
        values: Vec<String>,
    },
}

impl Credential {
    pub(super) fn standing(&self, auth: &Auth) -> Option<(String, Role)> {
        match self {
            Self::Token(given) => {
                // Hashes have one length, so the time tells nothing.
                let hash = |text: &str| *blake3::hash(text.as_bytes()).as_bytes();
                let is_it = |own: &&Token| {
                    own.token
                        .reveal()
                        .is_ok_and(|own| hash(&own).ct_eq(&hash(given)).into())
                };
                auth.tokens
                    .iter()
                    .find(is_it)
                    .map(|own| (own.name.clone(), own.role))
            }
            Self::Oidc { name, values } => {
                let roles = auth.oidc.iter().flat_map(|oidc| &oidc.roles);
                let granted = roles.filter(|(_, value)| values.contains(value));
                Some((name.clone(), granted.map(|&(role, _)| role).max()?))
            }
        }
    }

    pub fn is_known(&self, console: &Console) -> bool {
        console
            .sites
            .iter()
            .any(|site| self.standing(&site.auth).is_some())
    }
}
