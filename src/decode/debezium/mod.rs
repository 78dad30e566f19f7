//! Debezium's change events, whole or flattened, and the messages of its outbox router.

pub mod advice;
mod attributes;
mod before;
mod connector;
mod facts;
mod identity;
mod mongodb;
pub mod outbox;
mod reader;
mod row;
mod unsent;
mod values;

pub use self::attributes::{is_fixed_for_table, is_table_name};
pub use self::reader::Reader;
pub use self::unsent::lacks_placeholder;
pub use self::values::{convert, doubt_about_string};
