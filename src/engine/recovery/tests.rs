//! Each case is a dialogue: what recovery says to do, then what comes of that.

use std::time::{Duration, Instant};

use super::{Next, Recovery, Shape};
use crate::config::BatchLimits;
use crate::engine::handlers::Fault;
use crate::engine::handlers::sift::Sieve;
use crate::engine::results::{Refusal, Stop};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::{Pause, PauseReason};

use Reply::*;

const NOT_NULL: &str = "23502";
const FOREIGN_KEY: &str = "23503";
const UNIQUE: &str = "23505";
const DEADLOCK: &str = "40P01";
const LOCKED: &str = "55P03";
const CANCELLED: &str = "57014";
const DISK_FULL: &str = "53100";

#[derive(Clone, Copy)]
enum Reply {
    Commits,
    /// With this SQLSTATE, and the event to blame if it is known.
    Fails(&'static str, Option<usize>),
    Pauses(&'static str),
    MeetsReceipt,
    IsSlow,
    TripsAfter(usize),
    IsOutdated,
    Fits,
    Finds(bool),
    /// A sieve has found failures, and says nothing from this event on.
    FindsBefore(usize),
    SecondsPass(u64),
    /// The batch is over, and the same one comes again.
    Again,
}

struct Case {
    name: &'static str,
    events: usize,
    source: Source,
    dialogue: &'static [(&'static str, Reply)],
}

#[derive(PartialEq)]
enum Source {
    Kafka,
    /// Its writer is patient.
    File,
    DryRun,
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { name: "only the first batch looks for receipts", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", Commits),
        ("finished", Again),
        ("try 0..10", Commits),
        ("finished", Again),
    ]},
    Case { name: "a duplicate brings lookups back", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", Commits),
        ("finished", Again),
        ("try 0..10", MeetsReceipt),
        ("try 0..10 lookup", Commits),
        ("finished", Again),
        ("try 0..10 lookup", Commits),
    ]},
    Case { name: "a named culprit is parked behind the events before it", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", Fails(FOREIGN_KEY, Some(3))),
        ("recheck", Fits),
        ("try 0..4 lookup parking", Commits),
        ("try 4..10 singly", Commits),
        ("finished", Again),
    ]},
    Case { name: "a culprit that no sieve finds is bisected for, with one look at the catalog", events: 1000, source: Source::Kafka, dialogue: &[
        ("try 0..1000 lookup", Fails(FOREIGN_KEY, None)),
        ("recheck", Fits),
        ("Screen 0..1000", Finds(false)),
        ("Trial 0..1000", Finds(false)),
        ("try 0..500 lookup", Commits),
        ("try 500..750 singly", Fails(FOREIGN_KEY, Some(9))),
        ("try 500..510 parking", Commits),
        ("try 510..530 singly", Commits),
    ]},
    Case { name: "a unique violation must repeat", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", Fails(UNIQUE, Some(2))),
        ("recheck", Fits),
        ("try 0..10 lookup", Fails(UNIQUE, Some(2))),
        ("try 0..3 lookup parking", Commits),
    ]},
    Case { name: "a screen that finds events spares the search, and is kept up", events: 100, source: Source::Kafka, dialogue: &[
        ("try 0..100 lookup", Fails(NOT_NULL, None)),
        ("recheck", Fits),
        ("Screen 0..100", Finds(true)),
        ("try 0..100 lookup", Commits),
        ("finished", Again),
        ("Screen 0..100", Finds(true)),
        ("recheck", Fits),
        ("try 0..100", Commits),
        ("finished", Again),
        ("Screen 0..100", Finds(false)),
        ("try 0..100", Fails(NOT_NULL, None)),
        ("recheck", Fits),
        ("Trial 0..100", Finds(false)),
        ("try 0..100 singly", Commits),
    ]},
    Case { name: "a trial follows the screens, and lasts while it finds", events: 100, source: Source::Kafka, dialogue: &[
        ("try 0..100 lookup", Fails(UNIQUE, Some(3))),
        ("recheck", Fits),
        ("Screen 0..100", Finds(true)),
        ("try 0..100 lookup", Fails(UNIQUE, None)),
        ("Screen 0..100", Finds(false)),
        ("Trial 0..100", FindsBefore(20)),
        ("try 0..20 lookup", Commits),
        ("Trial 20..60", Finds(false)),
        ("try 20..60", Commits),
        ("try 60..100", Commits),
    ]},
    Case { name: "a short batch is not screened", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", Fails(NOT_NULL, None)),
        ("recheck", Fits),
        ("try 0..10 lookup singly", Commits),
    ]},
    Case { name: "a fault with no event left to blame pauses", events: 1, source: Source::Kafka, dialogue: &[
        ("try 0..1 lookup", Fails(FOREIGN_KEY, Some(0))),
        ("recheck", Fits),
        ("try 0..1 lookup parking", Fails(FOREIGN_KEY, None)),
        ("pause", Again),
    ]},
    Case { name: "a deadlock takes turns for a minute", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", Pauses(DEADLOCK)),
        ("try 0..10 lookup alone", Commits),
        ("finished", SecondsPass(61)),
        ("finished", Again),
        ("try 0..10", Commits),
    ]},
    Case { name: "endless clashes pause", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", MeetsReceipt),
        ("try 0..10 lookup", MeetsReceipt),
        ("try 0..10 lookup", MeetsReceipt),
        ("try 0..10 lookup alone", MeetsReceipt),
        ("try 0..10 lookup alone", MeetsReceipt),
        ("try 0..10 lookup alone", MeetsReceipt),
        ("try 0..10 lookup alone", MeetsReceipt),
        ("try 0..10 lookup alone", MeetsReceipt),
        ("pause", Again),
    ]},
    Case { name: "a lock gets one turn, then pauses and shrinks", events: 160, source: Source::Kafka, dialogue: &[
        ("try 0..160 lookup", Pauses(LOCKED)),
        ("try 0..160 lookup alone", Pauses(LOCKED)),
        ("pause", Again),
        ("try 0..10 lookup", Pauses(LOCKED)),
        ("pause", SecondsPass(301)),
        ("pause", Again),
        ("try 0..1 lookup", Pauses(LOCKED)),
        ("try 0..1 lookup alone", Commits),
    ]},
    Case { name: "a patient writer waits for a lock, but not for ever", events: 1, source: Source::File, dialogue: &[
        ("try 0..1 lookup", Pauses(LOCKED)),
        ("try 0..1 lookup alone", Pauses(LOCKED)),
        ("wait", SecondsPass(11)),
        ("try 0..1 lookup", Pauses(LOCKED)),
        ("pause", Again),
    ]},
    Case { name: "a slow transaction shrinks", events: 800, source: Source::Kafka, dialogue: &[
        ("try 0..800 lookup", IsSlow),
        ("try 0..100 lookup", Commits),
    ]},
    Case { name: "a lane shows a timeout, and comes back smaller", events: 800, source: Source::Kafka, dialogue: &[
        ("try 0..800 lookup", Pauses(CANCELLED)),
        ("pause", Again),
        ("try 0..100 lookup", Commits),
    ]},
    Case { name: "a dry run is only cut after a timeout", events: 8000, source: Source::DryRun, dialogue: &[
        ("try 0..8000 lookup", Pauses(CANCELLED)),
        ("try 0..1000 lookup", Commits),
    ]},
    Case { name: "the events before a tripped breaker commit", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", TripsAfter(4)),
        ("try 0..4 lookup", Commits),
        ("try 4..10", TripsAfter(0)),
        ("pause", Again),
    ]},
    Case { name: "a database's fault parks nothing", events: 10, source: Source::Kafka, dialogue: &[
        ("try 0..10 lookup", Pauses(DISK_FULL)),
        ("pause", Again),
        ("try 0..10 lookup", IsOutdated),
        ("catch up", Again),
    ]},
];

#[test]
fn follows_each_dialogue() {
    let limits = BatchLimits {
        max_events: 40_000,
        max_bytes: 0,
        max_time: Duration::from_secs(2),
    };
    for case in CASES {
        let shape = Shape {
            events: case.events,
            is_dry_run: case.source == Source::DryRun,
            comes_back: case.source == Source::Kafka,
        };
        let mut recovery = Recovery::new(limits, true);
        if case.source == Source::File {
            recovery.be_patient();
        }
        let mut now = Instant::now();
        let mut next = recovery.begin(shape);
        for (line, &(expected, reply)) in case.dialogue.iter().enumerate() {
            let said = describe(&mut recovery, &next, now);
            assert_eq!(said, expected, "{}, line {line}", case.name);
            next = match reply {
                Commits => recovery.committed(false, Duration::from_millis(1)).0,
                Fails(sqlstate, culprit) => recovery.refused(fault(sqlstate, culprit), now),
                Pauses(sqlstate) => recovery.refused(pause(sqlstate).into(), now),
                MeetsReceipt => recovery.refused(Refusal::Known, now),
                IsSlow => recovery.refused(Refusal::Slow, now),
                IsOutdated => recovery.refused(Refusal::Outdated, now),
                TripsAfter(good) => {
                    let pause = Pause::new(PauseReason::Breaker, "tripped");
                    recovery.refused(Refusal::Tripped { good, pause }, now)
                }
                Fits => recovery.catalog_fits(),
                Finds(has_found) => recovery.sifted(sieve(&next), has_found, None),
                FindsBefore(event) => recovery.sifted(sieve(&next), true, Some(event)),
                Again => recovery.begin(shape),
                SecondsPass(seconds) => {
                    now += Duration::from_secs(seconds);
                    match next {
                        Next::Wait(_) => Next::Try,
                        other => other,
                    }
                }
            };
        }
    }
}

fn describe(recovery: &mut Recovery, next: &Next, now: Instant) -> String {
    match next {
        Next::Try => {
            let how = recovery.next_try(now);
            let manners = [
                (!how.assumes_new, " lookup"),
                (how.runs_alone, " alone"),
                (how.one_at_a_time, " singly"),
                (how.culprit.is_some(), " parking"),
            ];
            let words = manners.iter().filter(|(is_so, _)| *is_so);
            let words: String = words.map(|(_, word)| *word).collect();
            format!("try {:?}{words}", how.range)
        }
        Next::Wait(_) => "wait".into(),
        Next::RecheckCatalog => "recheck".into(),
        Next::Sift(sieve) => format!("{sieve:?} {:?}", recovery.next_sift(now).range),
        Next::CatchUp => "catch up".into(),
        Next::Stop(Stop::Paused(_)) => "pause".into(),
        Next::Stop(other) => format!("{other:?}"),
        Next::Finished => "finished".into(),
    }
}

fn sieve(next: &Next) -> Sieve {
    match next {
        Next::Sift(sieve) => *sieve,
        other => panic!("{other:?} is no sieve"),
    }
}

fn fault(sqlstate: &str, culprit: Option<usize>) -> Refusal {
    let failure = Box::new(Failure {
        sqlstate: Some(sqlstate.into()),
        ..Failure::new(FailureReason::Constraint, "refused")
    });
    Refusal::Fault(Fault::Event { culprit, failure })
}

fn pause(sqlstate: &str) -> Pause {
    Pause {
        sqlstate: Some(sqlstate.into()),
        ..Pause::new(PauseReason::DatabaseError, "refused")
    }
}
