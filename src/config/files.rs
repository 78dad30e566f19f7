//! A source's `files` section.

use std::path::PathBuf;
use std::time::Duration;

use super::keys;
use super::reader::Setting;

#[derive(Clone, Debug)]
pub struct Files {
    /// Patterns to watch. With none, the source is only for `ingest`.
    pub paths: Vec<String>,
    /// How long a file must have been left alone.
    pub settle: Duration,
    pub move_to: Option<PathBuf>,
}

impl Files {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Files>()?;
        let pattern = |path: Setting| {
            path.parsed("a pattern such as import/*.csv", |text| {
                glob::Pattern::new(text).ok().map(|_| text.to_owned())
            })
        };
        let paths = section.or("paths", Vec::new(), |paths| paths.list(pattern));
        let settle = section.or("settle", Duration::from_secs(5), |settle| {
            match &*settle.text()? {
                "0" | "0s" => Some(Duration::ZERO),
                _ => settle.duration_or("0, or "),
            }
        });
        let move_to = section.optional("move_to", Setting::text);
        if let Some(idle) = section
            .get("settle")
            .or(section.get("move_to"))
            .filter(|_| section.get("paths").is_none())
        {
            return idle.refuse(
                format!(
                    "`{}` is only for files that are watched, and not for `ingest`",
                    idle.key
                ),
                "add `paths: [import/*.csv]`, or remove it",
            );
        }
        Some(Self {
            paths: paths?,
            settle: settle?,
            move_to: move_to?.map(PathBuf::from),
        })
    }
}
