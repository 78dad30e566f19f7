//! The `retry` and `breaker` settings.

use std::time::Duration;

use super::reader::Setting;
use super::yaml::Content;

#[derive(Clone, Debug)]
pub struct Retry {
    /// In all, the first one included.
    pub attempts: usize,
    pub first_backoff: Duration,
    pub max_backoff: Duration,
    /// Further SQLSTATEs that time can cure.
    pub errors: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub failed_percent: usize,
    pub of_last: usize,
}

impl Retry {
    pub const DEFAULT: Self = Self {
        attempts: 20,
        first_backoff: Duration::from_secs(1),
        max_backoff: Duration::from_secs(3600),
        errors: Vec::new(),
    };

    /// The wait after `attempts` have failed; `None` if that is all of them. `jitter` is from 0 to 1.
    pub fn wait_after(&self, attempts: usize, jitter: f64) -> Option<Duration> {
        let longest = self
            .first_backoff
            .saturating_mul(1 << attempts.saturating_sub(1).min(31))
            .min(self.max_backoff);
        (attempts < self.attempts).then(|| longest.mul_f64(0.5 + jitter / 2.0))
    }

    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(&["attempts", "backoff", "errors"])?;
        let attempts = section.or("attempts", Self::DEFAULT.attempts, |count| {
            count.count(1..=1_000_000)
        });
        let is_code =
            |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let errors = section.or("errors", Vec::new(), |errors| {
            let code = |code: Setting| {
                code.parsed("a SQLSTATE of five characters, such as P0001", |text| {
                    is_code(text).then(|| text.to_uppercase())
                })
            };
            super::reader::all(errors.items().into_iter().map(code))
        });
        let defaults = (Self::DEFAULT.first_backoff, Self::DEFAULT.max_backoff);
        let (first_backoff, max_backoff) = section.or("backoff", defaults, |backoff| {
            let section = backoff.section(&["first", "max"])?;
            match (
                section.optional("first", Setting::duration)?,
                section.optional("max", Setting::duration)?,
            ) {
                (Some(first), Some(max)) if first > max => {
                    backoff.refuse("`first` is longer than `max`", "shorten it")
                }
                (first, max) => Some((
                    first.unwrap_or(defaults.0),
                    max.unwrap_or(defaults.1.max(first.unwrap_or_default())),
                )),
            }
        })?;
        Some(Self {
            attempts: attempts?,
            first_backoff,
            max_backoff,
            errors: errors?,
        })
    }
}

impl Breaker {
    pub const DEFAULT: Self = Self {
        failed_percent: 90,
        of_last: 200,
    };

    /// `Some(None)` is `false`.
    pub(super) fn read(setting: Setting) -> Option<Option<Self>> {
        if let Content::Scalar { .. } = setting.content() {
            return setting.flag().map(|is_on| is_on.then_some(Self::DEFAULT));
        }
        let section = setting.section(&["failed_percent", "of_last"])?;
        let failed_percent =
            section.or("failed_percent", Self::DEFAULT.failed_percent, |percent| {
                percent.count(1..=100)
            });
        let of_last = section.or("of_last", Self::DEFAULT.of_last, |count| {
            count.count(1..=100_000)
        });
        Some(Some(Self {
            failed_percent: failed_percent?,
            of_last: of_last?,
        }))
    }
}
