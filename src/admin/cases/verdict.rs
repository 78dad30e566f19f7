//! Decides a case: as written, and then however else its events may come.

use std::time::Instant;

use super::cures::cures;
use super::report::{self, Difference, Mismatch, Report, Variation};
use super::rig::{Candidate, Ending, Rig};
use super::schedule::{Schedule, variants};
use super::shrink::{Pair, Search};
use super::trouble::Trouble;
use crate::config::Action;
use crate::model::pause::Pause;

pub async fn of(rig: &Rig, mut candidate: Candidate<'_>) -> Result<Report, Pause> {
    let started = Instant::now();
    let mut report = Report {
        file: candidate.file.to_owned(),
        line: candidate.case.line,
        name: candidate.case.name.clone(),
        passed: false,
        runs: 0,
        seconds: 0.0,
        mismatches: Vec::new(),
        unapplied: Vec::new(),
        difference: None,
        error: None,
    };
    match examine(rig, &mut candidate, &mut report).await {
        Ok(()) => report.passed = report.mismatches.is_empty() && report.difference.is_none(),
        Err(Trouble::Case(problem)) => report.error = Some(problem),
        Err(Trouble::Database(pause)) => return Err(pause),
    }
    report.runs = candidate.runs;
    report.seconds = started.elapsed().as_millis() as f64 / 1000.0;
    Ok(report)
}

async fn examine(
    rig: &Rig,
    candidate: &mut Candidate<'_>,
    report: &mut Report,
) -> Result<(), Trouble> {
    let count = candidate.records.len();
    let written = rig.run(candidate, &Schedule::singly(0..count)).await?;
    report.unapplied = written.unapplied.clone();
    for index in unmet(candidate, &written) {
        let check = &candidate.checks[index];
        report.mismatches.push(Mismatch {
            topic: check.topic.clone(),
            expected: check.shown(&check.expected),
            got: check.shown(&written.rows[index]),
        });
    }
    if !report.mismatches.is_empty() || !candidate.case.holds_in_any_order {
        return Ok(());
    }

    let mut handlers = rig.engine.pipeline().handlers.iter();
    let sees_batches = handlers.any(|handler| matches!(handler.action, Action::BatchSql(_)));
    for schedule in variants(count, sees_batches) {
        let varied = rig.run(candidate, &schedule).await;
        let varied = varied.map_err(|trouble| in_order(trouble, &schedule))?;
        if let Some(&check) = unmet(candidate, &varied).first() {
            let found = Pair {
                schedule,
                endings: [written, varied],
            };
            let search = Search {
                rig,
                candidate,
                check,
            };
            let (variation, least) = search.shrink(found).await?;
            report.difference = Some(describe(rig, candidate, check, variation, least));
            break;
        }
    }
    Ok(())
}

/// The indexes of the checks that the run does not meet.
fn unmet(candidate: &Candidate, ending: &Ending) -> Vec<usize> {
    let checks = candidate.checks.iter().zip(&ending.rows).enumerate();
    checks
        .filter(|(_, (check, rows))| !check.are_same(&check.expected, rows))
        .map(|(index, _)| index)
        .collect()
}

fn in_order(trouble: Trouble, schedule: &Schedule) -> Trouble {
    let Trouble::Case(mut problem) = trouble else {
        return trouble;
    };
    let order: Vec<String> = numbered(schedule.order())
        .iter()
        .map(usize::to_string)
        .collect();
    problem.cause = format!(
        "with the events in the order {}, {}",
        order.join(", "),
        problem.cause
    );
    Trouble::Case(problem)
}

fn numbered(events: Vec<usize>) -> Vec<usize> {
    events.into_iter().map(|index| index + 1).collect()
}

fn describe(
    rig: &Rig,
    candidate: &Candidate,
    index: usize,
    variation: Variation,
    pair: Pair,
) -> Difference {
    let check = &candidate.checks[index];
    let because = cures(rig, candidate, &check.topic, variation, &pair);
    let event = |index: usize| {
        let prepared = &candidate.records[index];
        let body = prepared.record.body.as_deref();
        report::Event {
            event: index + 1,
            line: prepared.line,
            body: body.map(|body| String::from_utf8_lossy(body).into_owned()),
        }
    };
    let run = |schedule: &Schedule, ending: Ending| report::Run {
        order: numbered(schedule.order()),
        batches: schedule.0.iter().cloned().map(numbered).collect(),
        got: check.shown(&ending.rows[index]),
        unapplied: ending.unapplied,
    };
    let Pair {
        schedule,
        endings: [written, varied],
    } = pair;
    Difference {
        varies_with: variation,
        topic: check.topic.clone(),
        events: schedule.events().into_iter().map(event).collect(),
        runs: [run(&schedule.as_written(), written), run(&schedule, varied)],
        because,
    }
}
