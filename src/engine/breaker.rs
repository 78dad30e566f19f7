//! Stops a source or a handler whose events nearly all die, before it diverts a whole topic.

use std::collections::VecDeque;

use crate::config::{Breaker, Pipeline};

/// The recent fate of each source's events, then of each handler's.
#[derive(Clone)]
pub struct Windows {
    limits: Breaker,
    sources: usize,
    windows: Vec<Window>,
}

#[derive(Clone, Default)]
struct Window {
    /// True for an event that died.
    recent: VecDeque<bool>,
    dead: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Source(usize),
    Handler(usize),
}

impl Windows {
    /// `None` if the breaker is off.
    pub fn new(pipeline: &Pipeline) -> Option<Self> {
        let limits = pipeline.breaker?;
        let sources = pipeline.sources.len();
        Some(Self {
            limits,
            sources,
            windows: vec![Window::default(); sources + pipeline.handlers.len()],
        })
    }

    /// Notes an event, and returns whether its death trips the breaker.
    pub fn note(&mut self, watched: Watched, died: bool) -> bool {
        let Breaker {
            failed_percent,
            of_last,
        } = self.limits;
        let window = match watched {
            Watched::Source(source) => &mut self.windows[source],
            Watched::Handler(handler) => &mut self.windows[self.sources + handler],
        };
        if window.recent.len() == of_last {
            window.dead -= usize::from(window.recent.pop_front() == Some(true));
        }
        window.recent.push_back(died);
        window.dead += usize::from(died);
        died && window.recent.len() == of_last && window.dead * 100 >= failed_percent * of_last
    }
}
