//! One round: inject the faults, require progress after each, then check every row.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::checker::{self, Breach, Violation};
use crate::edges::Edges;
use crate::nemesis::{Fault, Needs, Pace};
use crate::scene::Scene;

/// An allocator keeps some of what a backlog needed. A leak would pass this sooner or later.
const MEMORY_SLACK_MIB: u64 = 32;

pub struct Plan {
    pub seed: u64,
    pub binary: PathBuf,
    /// Each is injected once.
    pub faults: Vec<&'static Fault>,
    /// Quick faults are added until there are this many in all, and this many events.
    pub least_faults: usize,
    pub least_events: u64,
    /// See [`crate::workload::Workload::block`].
    pub block: u64,
    /// Adds webhooks, files and the relay. They promise less of a database that goes back in time,
    /// so such a round has no restore.
    pub has_edges: bool,
    pub planted: Option<&'static str>,
}

#[derive(Serialize, Deserialize)]
pub struct Injected {
    pub fault: String,
    /// From its end until all that was sent is applied. `None` if it overlapped another fault.
    pub recovery_seconds: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub events: u64,
    pub seconds: u64,
    pub injected: Vec<Injected>,
    /// Of the oldest replica, after each recovery.
    pub resident_mib: Vec<u64>,
    /// How often the offsets were compared while it ran.
    pub looks: u64,
    pub history: Vec<String>,
    #[serde(skip)]
    pub violations: Vec<Violation>,
}

/// Printed, and the logs are kept, unless the round goes as expected.
struct History {
    seed: u64,
    folder: PathBuf,
    started: Instant,
    lines: Vec<String>,
    is_wanted: bool,
}

impl History {
    fn note(&mut self, what: &str) {
        self.lines.push(format!(
            "{} {:6.1}s {what}",
            jiff::Timestamp::now(),
            self.started.elapsed().as_secs_f64()
        ));
        std::fs::write(self.folder.join("history"), self.lines.join("\n") + "\n").unwrap();
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if self.is_wanted {
            eprintln!(
                "--- seed {}, with logs in {}\n{}",
                self.seed,
                self.folder.display(),
                self.lines.join("\n")
            );
        } else {
            let _ = std::fs::remove_dir_all(&self.folder);
        }
    }
}

impl Plan {
    pub fn needs(&self, needs: Needs) -> bool {
        self.faults.iter().any(|fault| fault.needs == needs)
    }

    /// Steps of faults. Within a step, each follows the last without waiting for a recovery.
    fn steps(&self, rng: &mut Rng) -> Vec<Vec<&'static Fault>> {
        let mut steps: Vec<Vec<&Fault>> = self.faults.iter().map(|&fault| vec![fault]).collect();
        let mut missing = self.least_faults.saturating_sub(steps.len());
        while missing > 0 {
            steps.push(self.flurry(rng, missing));
            missing -= steps[steps.len() - 1].len();
        }
        rng.shuffle(&mut steps);
        steps.sort_by_key(|step| step[0].pace != Pace::Opening);
        steps
    }

    fn flurry(&self, rng: &mut Rng, most: usize) -> Vec<&'static Fault> {
        let quick: Vec<&Fault> = self
            .faults
            .iter()
            .copied()
            .filter(|fault| fault.pace == Pace::Quick)
            .collect();
        if quick.is_empty() {
            return vec![*rng.choice(&self.faults).unwrap()];
        }
        (0..rng.usize(2..=8).min(most))
            .map(|_| *rng.choice(&quick).unwrap())
            .collect()
    }

    pub fn run(&self) -> Outcome {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!(
            "faults-{}-{}",
            self.seed,
            fastrand::u32(..)
        ));
        std::fs::create_dir_all(&folder).unwrap();
        let started = Instant::now();
        let mut rng = Rng::with_seed(self.seed);
        let mut outcome = Outcome::default();
        let mut history = History {
            seed: self.seed,
            folder: folder.clone(),
            started,
            lines: Vec::new(),
            is_wanted: true,
        };
        let mut scene = Scene::new(self, folder);
        scene.make_progress();
        scene.settle();
        for step in self.steps(&mut rng) {
            take_step(&mut scene, &step, rng.fork(), &mut history, &mut outcome);
        }
        while scene.sender.lock().next < self.least_events {
            take_step(
                &mut scene,
                &self.flurry(&mut rng, usize::MAX),
                rng.fork(),
                &mut history,
                &mut outcome,
            );
        }
        history.note("checking");
        judge(&mut scene, &mut outcome);
        outcome
            .violations
            .iter()
            .for_each(|Violation { breach, detail }| {
                history.note(&format!("{breach:?}: {detail}"))
            });
        history.is_wanted = outcome.violations.is_empty() == self.planted.is_some();
        Outcome {
            seconds: started.elapsed().as_secs(),
            history: history.lines.clone(),
            ..outcome
        }
    }
}

fn take_step(
    scene: &mut Scene,
    step: &[&Fault],
    rng: Rng,
    history: &mut History,
    outcome: &mut Outcome,
) {
    // Each step has its own, so that the timing of one cannot change the choices of the next.
    scene.rng = rng;
    for fault in step {
        scene.sender.lock().send(300);
        scene.writer_from(0);
        history.note(&format!(
            "{} at {:?}",
            fault.name,
            scene.postgres.stored_offsets()
        ));
        (fault.inject)(scene);
    }
    history.note("healed");
    let healed = Instant::now();
    scene.make_progress();
    let recovery: Duration = scene.recovered_in.take().unwrap_or(healed.elapsed());
    scene.settle();
    history.note("recovered");
    let recovery_seconds = (step.len() == 1).then_some(recovery.as_secs_f64());
    outcome.injected.extend(step.iter().map(|fault| Injected {
        fault: fault.name.into(),
        recovery_seconds,
    }));
    if step[0].pace != Pace::Opening {
        outcome.resident_mib.push(scene.replicas[0].resident_mib());
    }
}

fn judge(scene: &mut Scene, outcome: &mut Outcome) {
    scene.edges.iter_mut().for_each(Edges::stop_feeding);
    outcome.events = scene.sender.finish();
    scene.catch_up();
    scene.wait_until("the files, webhooks and messages are worked off", |scene| {
        scene
            .edges
            .iter()
            .all(|edges| edges.are_drained(&scene.postgres.db))
    });
    let curable = "SELECT count(*) FROM counterfoil.inbox WHERE CASE WHEN state = 'waiting'
                   THEN (convert_from(payload, 'UTF8')::json ->> 'parent')::bigint IN (SELECT id FROM parent) END";
    scene.wait_until("every child whose parent has come is retried", |scene| {
        scene.postgres.db.number(curable) == 0
    });
    scene.wait_until("every released event is applied", |scene| {
        let released = "SELECT count(*) FROM counterfoil.entity WHERE waits_for = 'release'";
        scene.postgres.db.number(released) == 0
    });
    if let Some(what) = scene
        .postgres
        .db
        .rows("SELECT what FROM went_back LIMIT 1")
        .pop()
    {
        scene.watcher.report(Breach::OffsetWentBack, what);
    }
    let audit = scene.operate("audit", &[]);
    if !audit.status.success() {
        scene.watcher.report(
            Breach::AuditFailed,
            String::from_utf8_lossy(&audit.stderr).into(),
        );
    }
    let (earlier, later) = outcome
        .resident_mib
        .split_at(outcome.resident_mib.len() / 2);
    if let Some((before, least)) = earlier.iter().max().zip(later.iter().rev().take(3).min())
        && *least > before + MEMORY_SLACK_MIB
    {
        scene.watcher.report(
            Breach::MemoryGrew,
            format!("MiB after each step: {:?}", outcome.resident_mib),
        );
    }
    outcome.looks = scene.watcher.looks.load(Ordering::Relaxed);
    assert!(outcome.looks > 0, "the offsets were never compared");
    outcome.violations = checker::check(&scene.postgres.db, scene.workload, outcome.events);
    outcome.violations.extend(
        scene
            .edges
            .iter()
            .flat_map(|edges| edges.check(&scene.postgres.db, scene.workload, outcome.events)),
    );
    outcome.violations.extend(checker::check_witnesses(
        &scene.postgres.db,
        scene.workload,
        &scene.witnessed_from,
        outcome.events,
    ));
    if scene.has_tally {
        let violations = checker::check_tally(&scene.postgres.db, scene.workload, outcome.events);
        outcome.violations.extend(violations);
    }
    outcome.violations.extend(scene.watcher.finish());
}
