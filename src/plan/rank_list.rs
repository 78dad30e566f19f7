//! All the ranks that a batch meets. Only Postgres can compare some, so they are numbered together.

use std::borrow::Cow;
use std::cmp::Ordering;

/// A rank, by its place in a [`RankList`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank(usize);

pub struct RankList<'a> {
    width: usize,
    texts: Vec<Cow<'a, str>>,
    /// For each, a number that is greater for a greater rank. Set once all have been added.
    pub classes: Vec<u32>,
}

impl Rank {
    pub fn place(self) -> usize {
        self.0
    }
}

impl<'a> RankList<'a> {
    /// For ranks of `width` parts.
    pub fn new(width: usize) -> Self {
        Self {
            width,
            texts: Vec::new(),
            classes: Vec::new(),
        }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// `None` for one of another width.
    pub fn add(&mut self, rank: impl ExactSizeIterator<Item = Cow<'a, str>>) -> Option<Rank> {
        if rank.len() != self.width {
            return None;
        }
        self.texts.extend(rank);
        Some(Rank(self.texts.len().checked_div(self.width)? - 1))
    }

    pub fn text(&self, rank: Rank) -> &[Cow<'a, str>] {
        &self.texts[rank.0 * self.width..][..self.width]
    }

    pub fn parts_of(&self, rank: Rank) -> Vec<&str> {
        self.text(rank).iter().map(|part| &**part).collect()
    }

    /// Of one rank after another.
    pub fn parts(&self) -> Vec<&str> {
        self.texts.iter().map(|part| &**part).collect()
    }

    pub fn first_parts(&self) -> Vec<&str> {
        let firsts = self.texts.iter().step_by(self.width.max(1));
        firsts.map(|part| &**part).collect()
    }

    /// Having no rank is less than having any.
    pub fn compare(&self, one: Option<Rank>, other: Option<Rank>) -> Ordering {
        let class = |rank: Option<Rank>| rank.map(|rank| self.classes[rank.0]);
        class(one).cmp(&class(other))
    }

    /// Returns whether `held` has risen.
    pub fn raise(&self, held: &mut Option<Rank>, to: Option<Rank>) -> bool {
        let rises = self.compare(to, *held).is_gt();
        if rises {
            *held = to;
        }
        rises
    }
}
