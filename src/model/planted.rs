//! Faults that the fault harness plants, to show that its checker can fail. A release build has none.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::named::named;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Planted {
    /// The offset commits before the effects.
    OffsetFirst,
    /// Receipts commit in a transaction of their own.
    ReceiptApart,
    /// Every event counts as the newest of its key.
    NoGuard,
    /// An offset is set without being compared.
    NoFence,
    /// No one asks which file is current, or which handlers wanted a parked event.
    NoFileCheck,
    /// Of a merged row, each column takes the value that arrives last.
    ColumnByArrival,
    /// An event whose number is just ahead passes the one that is missing.
    PassInLine,
    /// A backfill forgets which events it has applied, but for its cursor.
    BackfillByCursor,
    /// A rebuild switches without the events that came last.
    EarlySwitch,
}
named!(Planted);

impl Planted {
    #[cfg(debug_assertions)]
    pub fn is_on(self) -> bool {
        static CHOSEN: std::sync::LazyLock<Option<Planted>> = std::sync::LazyLock::new(|| {
            Planted::named(&std::env::var("COUNTERFOIL_PLANTED_FAULT").ok()?)
        });
        *CHOSEN == Some(self)
    }

    #[cfg(not(debug_assertions))]
    pub fn is_on(self) -> bool {
        false
    }
}
