//! Progress bars. They show only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::admin::Progress;

/// A callback that draws a bar, which is cleared when the callback is dropped.
pub fn bar() -> impl Fn(Progress) {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(0)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    move |Progress { done, total }| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}

/// For work of unknown length. It is cleared when it is dropped.
pub fn spinner() -> ProgressBar {
    ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear)
}
