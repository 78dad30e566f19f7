//! Watches the paths of `files` sources, and loads each file once it has been left alone.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{Opened, State, Stopped, name_of};
use crate::config::Files;
use crate::decode::file::Unreadable;
use crate::engine::Engine;
use crate::ledger::files::{LEASE, Standing, Version};
use crate::model::pause::{Pause, PauseReason};
use crate::telemetry::Pauses;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const AGAIN_AFTER: Duration = Duration::from_secs(2);
/// A refusal can end without the file changing, as when its permissions do.
const REFUSED_FOR: Duration = Duration::from_secs(60);
/// What programs call a file that they are still writing, or have open.
const UNFINISHED: [&str; 5] = [".tmp", ".part", ".partial", ".crdownload", ".filepart"];

pub struct Watcher {
    engine: Arc<Engine>,
    is_caught_up: watch::Sender<bool>,
}

struct Seen {
    state: State,
    /// `None` once it is loaded.
    due: Option<Instant>,
    /// Whether it was there at the first look at all folders.
    is_early: bool,
}

#[derive(Default)]
struct Listing {
    /// In the order of their names, each with how long ago it was written or renamed.
    files: Vec<(PathBuf, State, Duration)>,
    /// For a folder that a pattern spells out, and that cannot be read.
    pause: Option<Pause>,
    /// Unreadable folders that only a wildcard leads to, such as lost+found.
    passed_over: Vec<glob::GlobError>,
}

impl Watcher {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: engine.clone(),
            is_caught_up: watch::Sender::new(false),
        }
    }

    /// Waits until the files that were there at first are loaded.
    pub async fn caught_up(&self) {
        let _ = self
            .is_caught_up
            .subscribe()
            .wait_for(|&is_caught_up| is_caught_up)
            .await;
    }

    pub async fn run<Never>(&self, pauses: &Pauses) -> Never {
        let mut seen = HashMap::<(usize, PathBuf), Seen>::new();
        let mut is_early = true;
        let mut is_first_look = true;
        let mut logged = HashSet::new();
        let part = |(source, path): &(usize, PathBuf)| format!("{source} {}", path.display());
        loop {
            let mut before = std::mem::take(&mut seen);
            let mut has_seen_all = true;
            let sources = self.engine.pipeline().sources.iter().enumerate();
            for (source, files) in
                sources.filter_map(|(index, source)| Some((index, source.files.as_ref()?)))
            {
                let settings = files.clone();
                let listing = tokio::task::spawn_blocking(move || list(&settings))
                    .await
                    .unwrap_or_default();
                let folders = format!("the folders of {source}");
                has_seen_all &= listing.pause.is_none();
                listing.pause.map_or_else(
                    || pauses.clear(&folders),
                    |pause| pauses.set(&folders, pause),
                );
                for error in listing
                    .passed_over
                    .iter()
                    .filter(|error| logged.insert(error.path().to_owned()))
                {
                    tracing::warn!(cause = unreadable(error), "a folder is passed over");
                }
                for (path, state, rested) in listing.files {
                    let key = (source, path);
                    let mut file = match before.remove(&key) {
                        Some(known) if known.state == state => known,
                        // Another machine's clock may have dated it, so it must also hold still while we look.
                        known => {
                            let rested = if is_first_look {
                                rested
                            } else {
                                Duration::ZERO
                            };
                            let wait = if files.settle.is_zero() {
                                Duration::ZERO
                            } else {
                                files.settle.saturating_sub(rested).max(LOOK_EVERY)
                            };
                            Seen {
                                state,
                                due: Some(Instant::now() + wait),
                                is_early: is_early || known.is_some_and(|known| known.is_early),
                            }
                        }
                    };
                    let is_due = file.due.is_some_and(|due| due <= Instant::now());
                    if is_due && self.engine.paused(source).is_none() {
                        let (pause, wait) = match self.load(source, files, &key.1, state).await {
                            Ok(is_done) => (None, (!is_done).then_some(AGAIN_AFTER)),
                            Err(Stopped::Paused(pause)) => (Some(pause), Some(AGAIN_AFTER)),
                            Err(Stopped::Refused(why)) => (
                                Some(Pause::new(
                                    PauseReason::FileRefused,
                                    format!("{}: {why}", key.1.display()),
                                )),
                                Some(REFUSED_FOR),
                            ),
                        };
                        pause.map_or_else(
                            || pauses.clear(&part(&key)),
                            |pause| pauses.set(&part(&key), pause),
                        );
                        file.due = wait.map(|wait| Instant::now() + wait);
                    }
                    seen.insert(key, file);
                }
            }
            before.keys().for_each(|gone| pauses.clear(&part(gone)));
            is_first_look = false;
            is_early &= !has_seen_all;
            if !is_early
                && seen
                    .values()
                    .all(|file| !file.is_early || file.due.is_none())
            {
                self.is_caught_up.send_replace(true);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Returns whether it is done with: not if another replica has it, or it has changed since `state`.
    async fn load(
        &self,
        source: usize,
        files: &Files,
        path: &Path,
        state: State,
    ) -> Result<bool, Stopped> {
        let handle = match File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(false),
            other => other?,
        };
        let store = self.engine.store();
        let file = Opened::new(&self.engine, source, name_of(path), handle).await?;
        if file.state != state {
            return Ok(false);
        }
        let name = file.name.clone();
        let hash = file.text.hash.clone();
        let version = Version {
            source: &self.engine.pipeline().sources[source].name,
            name: &name,
            hash: &hash,
        };
        match store.transact(async |db| version.lease(db).await).await? {
            Standing::Taken => return Ok(false),
            Standing::Loaded => {}
            Standing::Ours => {
                let renewing = async {
                    loop {
                        tokio::time::sleep(LEASE / 3).await;
                        let _ = store.transact(async |db| version.renew(db).await).await;
                    }
                };
                let loaded =
                    tokio::select! { loaded = apply(file) => loaded, never = renewing => never };
                if loaded.is_err() {
                    let _ = store.transact(async |db| version.release(db).await).await;
                    let _ = self.engine.recompile().await;
                }
                loaded?;
            }
        }
        match &files.move_to {
            Some(folder) => tokio::task::block_in_place(|| move_away(path, folder, state, &hash))
                .map(|()| true)
                .map_err(|error| {
                    let cause = format!(
                        "it is loaded, and cannot be moved to {}: {error}",
                        folder.display()
                    );
                    Stopped::Refused(Unreadable::new(
                        cause,
                        "let this user write to both folders",
                    ))
                }),
            None => Ok(true),
        }
    }
}

async fn apply(file: Opened) -> Result<(), Stopped> {
    let surveyed = file.survey().await?;
    let tally = surveyed.load(false, |_| {}).await?;
    let file = &surveyed.file.name;
    let detected = surveyed.detected().join(", ");
    tracing::info!(
        file,
        detected,
        records = surveyed.records,
        outcomes = tally.summary(),
        "loaded"
    );
    Ok(())
}

fn unreadable(error: &glob::GlobError) -> String {
    format!(
        "the folder {} cannot be read: {}; let this user read it",
        error.path().display(),
        error.error()
    )
}

/// Whether the pattern leads to the folder without a wildcard.
fn spells_out(pattern: &str, folder: &Path) -> bool {
    let plain = |path: &Path| {
        path.components()
            .filter(|step| *step != Component::CurDir)
            .collect::<PathBuf>()
    };
    plain(Path::new(pattern)).starts_with(plain(folder))
}

fn list(files: &Files) -> Listing {
    let mut paths = Vec::new();
    let mut listing = Listing::default();
    for pattern in &files.paths {
        for found in glob::glob(pattern).into_iter().flatten() {
            match found {
                Ok(path) => paths.push(path),
                Err(error) if spells_out(pattern, error.path()) => {
                    listing.pause = Some(Pause::new(PauseReason::FileRefused, unreadable(&error)));
                }
                Err(error) => listing.passed_over.push(error),
            }
        }
    }
    paths.sort();
    paths.dedup();
    if let Some(done) = files
        .move_to
        .as_ref()
        .and_then(|folder| folder.canonicalize().ok())
    {
        paths.retain(|path| {
            !path
                .parent()
                .and_then(|parent| parent.join(".").canonicalize().ok())
                .is_some_and(|parent| parent.starts_with(&done))
        });
    }
    let described = |path: PathBuf| {
        let name = name_of(&path);
        let is_unfinished =
            name.starts_with(['.', '~']) || UNFINISHED.iter().any(|ending| name.ends_with(ending));
        // A file is empty for a moment after it is created.
        let metadata = path
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file() && metadata.len() > 0 && !is_unfinished)?;
        let changed = std::time::UNIX_EPOCH.checked_add(Duration::new(
            metadata.ctime() as u64,
            metadata.ctime_nsec() as u32,
        ));
        Some((
            path,
            State::of(&metadata),
            changed
                .and_then(|changed| changed.elapsed().ok())
                .unwrap_or_default(),
        ))
    };
    Listing {
        files: paths.into_iter().filter_map(described).collect(),
        ..listing
    }
}

/// The files that the patterns find, and those that have been moved away.
pub(super) fn watched_and_moved(files: &Files) -> Vec<PathBuf> {
    let watched = list(files).files.into_iter().map(|(path, ..)| path);
    let moved = files.move_to.iter().flat_map(std::fs::read_dir).flatten();
    watched
        .chain(moved.flatten().map(|entry| entry.path()))
        .collect()
}

/// Leaves a file that has been replaced since it was loaded, and overwrites none with other content.
fn move_away(path: &Path, folder: &Path, loaded: State, hash: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let is_unchanged = || {
        path.metadata()
            .is_ok_and(|metadata| State::of(&metadata) == loaded)
    };
    if !is_unchanged() {
        return Ok(());
    }
    let name = path.file_name().unwrap_or_default();
    let target = match folder.join(name) {
        taken if taken.exists() => folder.join(format!("{}-{}", &hash[..12], name.display())),
        free => free,
    };
    match std::fs::rename(path, &target) {
        Err(error) if error.kind() == std::io::ErrorKind::CrossesDevices => {
            std::fs::copy(path, &target)?;
            File::open(&target)?.sync_all()?;
            std::fs::remove_file(if is_unchanged() { path } else { &target })
        }
        other => other,
    }
    // Another replica has been quicker.
    .or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
}
