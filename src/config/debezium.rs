//! A source's `debezium` section.

use super::keys;
use super::reader::Setting;
use super::words::{Decimals, Order, ReplicaIdentity, Truncate};

pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

#[derive(Clone, Debug)]
pub struct Debezium {
    /// Whether a record with no envelope and no `__op` is a row, and a tombstone its delete.
    pub is_flattened: bool,
    pub ignores_truncate: bool,
    /// Whether changes are ranked as they lie in Kafka, and not as they lie in the source's log.
    pub ranks_by_arrival: bool,
    /// Whether the file says that the source logs the whole row of each update and delete.
    pub has_whole_rows: bool,
    /// Whether, where there is no schema, a string is a decimal's digits and not its bytes.
    pub has_decimal_strings: bool,
    /// What the connector writes for a TOAST value that it does not have.
    pub unavailable: String,
}

impl Default for Debezium {
    fn default() -> Self {
        Self {
            is_flattened: false,
            ignores_truncate: false,
            ranks_by_arrival: false,
            has_whole_rows: false,
            has_decimal_strings: false,
            unavailable: UNAVAILABLE.into(),
        }
    }
}

impl Debezium {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Debezium>()?;
        let truncate = section.or("truncate", Truncate::Pause, Setting::word);
        let decimals = section.or("decimals", Decimals::Precise, Setting::word);
        let order = section.or("order", Order::Log, Setting::word);
        let identity = section.or("replica_identity", ReplicaIdentity::Default, Setting::word);
        let is_flattened = section.or("flattened", false, Setting::flag);
        let unavailable = section.or("unavailable", UNAVAILABLE.into(), Setting::text);
        Some(Self {
            is_flattened: is_flattened?,
            ignores_truncate: truncate? == Truncate::Ignore,
            ranks_by_arrival: order? == Order::Arrival,
            has_whole_rows: identity? == ReplicaIdentity::Full,
            has_decimal_strings: decimals? == Decimals::String,
            unavailable: unavailable?,
        })
    }
}
