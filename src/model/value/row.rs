//! A handler's values for one event, each in the text form of its type.

use smallvec::SmallVec;

/// All cells share one string: a batch holds tens of thousands of rows.
#[derive(Clone, Debug, Default)]
pub struct Row {
    text: String,
    cells: SmallVec<[Cell; 6]>,
}

#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed)]
struct Cell {
    end: u32,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Text,
    Null,
    Kept,
    KeptIfLarge,
}

/// Beyond the index of any value.
const KEPT_FLAGS: usize = 1 << 20;

impl Row {
    /// A stored value of more bytes than this may be one that Postgres keeps outside its row.
    pub const LARGE_BYTES: usize = 500;
    /// The flag of a cell that is kept only if it is large.
    pub const IF_LARGE: &str = "if large";

    pub fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
    }

    pub fn push_null(&mut self) {
        self.cells.push(Cell {
            end: self.text.len() as u32,
            state: State::Null,
        });
    }

    /// Adds a NULL that stands for "leave the column as it is".
    pub fn push_kept(&mut self) {
        self.cells.push(Cell {
            end: self.text.len() as u32,
            state: State::Kept,
        });
    }

    /// Adds a NULL that stands for "leave the column as it is, if its value is large".
    pub fn push_kept_if_large(&mut self) {
        self.cells.push(Cell {
            end: self.text.len() as u32,
            state: State::KeptIfLarge,
        });
    }

    pub fn has_kept(&self) -> bool {
        self.cells
            .iter()
            .any(|cell| matches!(cell.state, State::Kept | State::KeptIfLarge))
    }

    /// Whether both leave the same columns as they are.
    pub fn keeps_same(&self, other: &Self) -> bool {
        let kept = |cell: &Cell| {
            Some(cell.state).filter(|state| !matches!(state, State::Text | State::Null))
        };
        self.cells.iter().map(kept).eq(other.cells.iter().map(kept))
    }

    /// The indexes of the cells that are kept only if they are large.
    pub fn kept_if_large(&self) -> Vec<usize> {
        (0..self.cells.len())
            .filter(|&index| self.cells[index].state == State::KeptIfLarge)
            .collect()
    }

    /// The indexes of the cells that are to be written.
    pub fn not_kept(&self) -> Vec<usize> {
        (0..self.cells.len())
            .filter(|&index| matches!(self.cells[index].state, State::Text | State::Null))
            .collect()
    }

    /// The index of a made-up cell that is NULL unless the value is to be kept.
    pub fn kept_flag(value: usize) -> usize {
        KEPT_FLAGS + value
    }

    /// Adds the cell that `write` appends to the string.
    pub fn push_with<E>(
        &mut self,
        write: impl FnOnce(&mut String) -> Result<(), E>,
    ) -> Result<(), E> {
        write(&mut self.text)?;
        self.cells.push(Cell {
            end: self.text.len() as u32,
            state: State::Text,
        });
        Ok(())
    }

    /// Gives a cell that is NULL its text.
    pub fn fill(&mut self, index: usize, text: &str) {
        self.text.insert_str(self.cells[index].end as usize, text);
        self.cells[index].state = State::Text;
        self.cells[index..]
            .iter_mut()
            .for_each(|cell| cell.end += text.len() as u32);
    }

    /// Makes a cell that is NULL stand for "leave the column as it is".
    pub fn keep(&mut self, index: usize) {
        self.cells[index].state = State::Kept;
    }

    pub fn push(&mut self, text: Option<&str>) {
        self.text.push_str(text.unwrap_or_default());
        self.cells.push(Cell {
            end: self.text.len() as u32,
            state: if text.is_some() {
                State::Text
            } else {
                State::Null
            },
        });
    }

    /// Whether the cell has no text. It does not touch the string.
    pub fn is_null(&self, index: usize) -> bool {
        self.cells
            .get(index)
            .is_none_or(|cell| cell.state != State::Text)
    }

    /// `None` is NULL.
    #[inline]
    pub fn cell(&self, index: usize) -> Option<&str> {
        if let Some(value) = index.checked_sub(KEPT_FLAGS) {
            return match self.cells.get(value)?.state {
                State::Kept => Some("kept"),
                State::KeptIfLarge => Some(Self::IF_LARGE),
                State::Text | State::Null => None,
            };
        }
        let cell = self
            .cells
            .get(index)
            .filter(|cell| cell.state == State::Text)?;
        let start = index
            .checked_sub(1)
            .map_or(0, |previous| self.cells[previous].end);
        self.text.get(start as usize..cell.end as usize)
    }

    /// A copy with no room to spare. Faster than `clone`, which takes the cells one by one.
    pub fn snug(&self) -> Self {
        Self {
            text: self.text.clone(),
            cells: SmallVec::from_slice(&self.cells),
        }
    }

    /// The memory that it holds beyond its own.
    pub fn size(&self) -> usize {
        self.text.capacity()
            + if self.cells.spilled() {
                self.cells.capacity() * size_of::<Cell>()
            } else {
                0
            }
    }
}
