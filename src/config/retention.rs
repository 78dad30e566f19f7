//! The `retention` setting.

use std::time::Duration;

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::keys;
use super::reader::{Setting, all};
use crate::model::named::named;

/// What the ledger keeps for a time that the user chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Kept {
    Receipts,
    BusinessKeys,
    Guards,
    Failures,
    Outbox,
}
named!(Kept);

/// What is not listed is kept for ever.
#[derive(Clone, Debug)]
pub struct Retention(pub Vec<(Kept, Duration)>);

impl Kept {
    /// Whether the time to keep it counts from the consumer's progress, and not from now.
    pub fn follows_progress(self) -> bool {
        matches!(self, Self::Receipts | Self::BusinessKeys | Self::Guards)
    }

    fn default_span(self) -> Option<Duration> {
        (self == Self::Outbox).then_some(Duration::from_hours(7 * 24))
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self(
            Kept::ALL
                .iter()
                .filter_map(|&kept| Some((kept, kept.default_span()?)))
                .collect(),
        )
    }
}

impl Retention {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Retention>()?;
        let span = |span: Setting| match span.text()?.as_str() {
            "forever" => Some(None),
            _ => span.duration_or("forever, or ").map(Some),
        };
        let spans = all(Kept::ALL
            .iter()
            .map(|kept| section.or(kept.name(), kept.default_span(), span)))?;
        Some(Self(
            Kept::ALL
                .iter()
                .zip(spans)
                .filter_map(|(&kept, span)| Some((kept, span?)))
                .collect(),
        ))
    }
}
