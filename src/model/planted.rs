//! Faults that the fault harness plants, to show that its checker can fail. A release build has none.

use super::named::named;

named! {
    Planted {
        /// The offset commits before the effects.
        OffsetFirst = "offset_first",
        /// Receipts commit in a transaction of their own.
        ReceiptApart = "receipt_apart",
        /// Every event counts as the newest of its key.
        NoGuard = "no_guard",
        /// An offset is set without being compared.
        NoFence = "no_fence",
        /// No one asks which file is current, or which handlers wanted a parked event.
        NoFileCheck = "no_file_check",
    }
}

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
