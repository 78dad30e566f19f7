//! The entities of ordered sources: how far each has got, and what its held events wait for.

mod changes;
mod limit;
mod line;
mod locked;
mod reports;

pub use changes::*;
pub use limit::*;
pub use line::{Line, Wait};
pub use locked::{Locked, delete_idle, released};
pub use reports::*;
