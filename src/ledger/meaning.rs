//! What the ledger's receipts, keys and ranks stand for, as plain data.
//!
//! The serialized names of these types are stored in the table `definition`. Do not rename them.

use serde::{Deserialize, Serialize};

/// A part of a pipeline file on which stored keys depend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub kind: PartKind,
    /// Of the topic, the source or the handler.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PartKind {
    /// What identifies an event of a topic.
    TopicIdentity,
    /// The same, for a source of webhooks or files.
    SourceIdentity,
    /// A handler's `key` and `newest_by`.
    KeyAndRank,
    /// A handler's `once_per`.
    BusinessKey,
    /// A source's `order`, unless that is `any`.
    Order,
}

impl PartKind {
    pub const ALL: [Self; 5] = [
        Self::TopicIdentity,
        Self::SourceIdentity,
        Self::KeyAndRank,
        Self::BusinessKey,
        Self::Order,
    ];

    /// As it is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::TopicIdentity => "topic_identity",
            Self::SourceIdentity => "source_identity",
            Self::KeyAndRank => "key_and_rank",
            Self::BusinessKey => "business_key",
            Self::Order => "order",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    Identity {
        scope: String,
        /// Empty if an event is identified by its position in the topic.
        id: Vec<String>,
        tenant: Option<String>,
    },
    KeyAndRank {
        key: Vec<Term>,
        table: Option<String>,
        rank: Vec<Term>,
        /// Whether the ranks are kept in the table `guard`, and not in the user's rows.
        in_ledger: bool,
        /// The name under which several handlers share their ranks.
        guard: Option<String>,
    },
    BusinessKey(Vec<Term>),
    Order {
        scope: String,
        tenant: Option<String>,
        entity: Vec<String>,
        /// The selector of an event's number, and the first of those. `None` for `order: arrival`.
        sequence: Option<(String, i64)>,
    },
}

/// One value of a key or a rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// The types that compare alike, such as `number`.
    pub family: String,
    /// Where the value comes from, such as `$.id`.
    pub from: String,
}
