//! What one handler is to do for one event.

use smallvec::SmallVec;

use super::doubts::{FeedNotes, Matching, SourceRow};
use crate::decode::change::Turn;
use crate::model::value::Row;

/// A handler's values for one event, read and converted.
#[derive(Clone, Debug)]
pub struct Step {
    /// Index into the pipeline's handlers.
    pub handler: usize,
    pub deletes: bool,
    /// One cell for each of the handler's values.
    pub row: Row,
    /// With `for_each`, a row for each element. It holds the values that read the item, and `row`
    /// holds the rest.
    pub items: Box<[Row]>,
    pub feed: Option<Box<FeedNotes>>,
}

/// Most events have one.
pub type Steps = SmallVec<[Step; 1]>;

impl Step {
    /// The text of the handler's value with this index, whether `row` or `item` holds it.
    pub fn cell<'a>(&'a self, item: Option<&'a Row>, value: usize) -> Option<&'a str> {
        self.row.cell(value).or_else(|| item?.cell(value))
    }

    /// Whether it leaves a column as it is.
    pub fn keeps(&self) -> bool {
        !self.deletes && (self.row.has_kept() || self.items.iter().any(Row::has_kept))
    }

    /// Whether it leaves a column as it is if that holds a large value.
    pub fn keeps_if_large(&self) -> bool {
        std::iter::once(&self.row)
            .chain(&self.items)
            .any(|row| !row.kept_if_large().is_empty())
    }

    pub fn set_turn(&mut self, turn: Turn) {
        self.feed.get_or_insert_default().turn = Some(turn);
    }

    pub fn source_row(&self) -> Option<&SourceRow> {
        self.feed.as_ref()?.source_row.as_ref()
    }

    pub fn matching(&self) -> Option<&Matching> {
        self.feed.as_ref()?.matching.as_ref()
    }

    /// The bytes that it holds on the heap.
    pub fn size(&self) -> usize {
        let feed = self
            .source_row()
            .map_or(0, |row| size_of::<FeedNotes>() + row.position.len());
        let items: usize = self
            .items
            .iter()
            .map(|item| size_of::<Row>() + item.size())
            .sum();
        feed + self.row.size() + items
    }
}
