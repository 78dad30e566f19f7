//! The default merge: the event's value takes the place of the stored one.

use super::Merge;

pub struct Newest;

impl Merge for Newest {
    fn combine(&self, _stored: &str, incoming: &str) -> String {
        incoming.to_owned()
    }

    fn is_decided_by_newest(&self) -> bool {
        true
    }
}
