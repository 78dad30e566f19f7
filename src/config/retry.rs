//! The `retry` and `breaker` settings.

use std::time::Duration;

use super::keys;
use super::reader::{Setting, all};
use super::yaml::Content;
use crate::model::backoff::Backoff;

#[derive(Clone, Debug)]
pub struct Retry {
    /// In all, the first one included.
    pub attempts: usize,
    pub backoff: Backoff,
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
        backoff: Backoff {
            first: Duration::from_secs(1),
            max: Duration::from_secs(3600),
        },
        errors: Vec::new(),
    };

    /// The wait after `attempts` have failed; `None` if that is all of them. `jitter` is from 0 to 1.
    pub fn wait_after(&self, attempts: usize, jitter: f64) -> Option<Duration> {
        if attempts >= self.attempts {
            return None;
        }
        let earlier_failures = u32::try_from(attempts.saturating_sub(1)).unwrap_or(u32::MAX);
        Some(self.backoff.jittered(earlier_failures, jitter))
    }

    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Retry>()?;
        let attempts = section.or("attempts", Self::DEFAULT.attempts, |count| {
            count.count(1..=1_000_000)
        });
        let errors = section.or("errors", Vec::new(), |errors| {
            all(errors.items().into_iter().map(read_sqlstate))
        });
        let backoff = section.or("backoff", Self::DEFAULT.backoff, read_backoff);
        Some(Self {
            attempts: attempts?,
            backoff: backoff?,
            errors: errors?,
        })
    }
}

fn read_sqlstate(setting: Setting) -> Option<String> {
    setting.parsed("a SQLSTATE of five characters, such as P0001", |text| {
        let is_code = text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        is_code.then(|| text.to_uppercase())
    })
}

fn read_backoff(setting: Setting) -> Option<Backoff> {
    let section = setting.section::<keys::Backoff>()?;
    let first = section.optional("first", Setting::duration)?;
    let max = section.optional("max", Setting::duration)?;
    if let (Some(first), Some(max)) = (first, max)
        && first > max
    {
        return setting.refuse("`first` is longer than `max`", "shorten it");
    }
    let default = Retry::DEFAULT.backoff;
    let first = first.unwrap_or(default.first);
    let max = max.unwrap_or(default.max.max(first));
    Some(Backoff { first, max })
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
        let section = setting.section::<keys::Breaker>()?;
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
