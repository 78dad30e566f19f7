//! Short rounds of the fault harness, and the proof that its checker can fail.

mod checker;
mod edges;
mod kafka;
mod nemesis;
mod postgres;
mod replica;
mod round;
mod scene;
mod sender;
#[path = "../support/mod.rs"]
mod support;
mod watcher;
mod workload;

use std::sync::Mutex;

use checker::{Breach, Violation};
use round::Plan;

fn plan(seed: u64, faults: &str) -> Plan {
    let faults: Vec<_> = faults
        .split_whitespace()
        .map(|name| nemesis::named(name).unwrap())
        .collect();
    Plan {
        seed,
        binary: env!("CARGO_BIN_EXE_counterfoil").into(),
        faults,
        least_faults: 0,
        least_events: 0,
        block: 1000,
        has_edges: false,
        planted: None,
    }
}

/// One round keeps two cores busy, and several at once starve each other.
fn run_alone(plan: Plan) -> Vec<Violation> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    plan.run().violations
}

#[track_caller]
fn holds(plan: Plan) {
    let violations = run_alone(plan);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn a_round_of_faults_in_replicas_and_their_connections() {
    let faults = "changed_file kill freeze scale_up cut lost_commit_answer";
    holds(Plan {
        least_faults: 8,
        has_edges: true,
        ..plan(1, faults)
    });
}

#[test]
#[ignore = "slow"]
fn a_round_of_faults_in_postgres_and_kafka() {
    let faults =
        "ended_backends deadlock too_many_connections revoked_privilege read_only restore_in_place
                  added_partition aborted_transaction deleted_records recreated_topic";
    holds(plan(2, faults));
}

#[test]
#[ignore = "slow"]
fn a_round_in_which_batches_drop_their_bytes() {
    holds(plan(4, "dropped_bytes kill lost_commit_answer"));
}

#[test]
#[ignore = "slow"]
fn a_round_with_a_backfill_and_a_rebuild() {
    holds(plan(5, "killed_backfill killed_rebuild kill"));
}

#[test]
#[ignore = "slow"]
fn a_round_of_faults_that_never_end_by_themselves() {
    holds(plan(
        2,
        "freeze_in_transaction freeze_in_copy black_hole wrong_clock scale_down rolling_restart failed_rollout long_lock delay",
    ));
}

#[test]
#[ignore = "starts its own Postgres and three brokers"]
fn a_round_on_servers_that_crash() {
    let faults = "switch_group_protocol postgres_restart postgres_kill full_disk promotion restore
 kafka_cut unclean_election";
    holds(plan(3, faults));
}

/// The faults can only be planted in a debug build.
#[cfg(debug_assertions)]
mod the_checker_catches {
    use super::*;

    #[track_caller]
    fn catches(planted: &'static str, faults: &str, expected: &[Breach]) {
        let violations = run_alone(Plan {
            planted: Some(planted),
            ..plan(1, faults)
        });
        let is_found = |breach: &Breach| {
            violations
                .iter()
                .any(|violation| violation.breach == *breach)
        };
        assert!(expected.iter().all(is_found), "{violations:#?}");
    }

    #[test]
    #[ignore = "slow"]
    fn an_offset_that_commits_first() {
        catches(
            "offset_first",
            "revoked_privilege",
            &[Breach::Lost, Breach::AuditFailed],
        );
    }

    #[test]
    fn a_receipt_in_its_own_transaction() {
        catches("receipt_apart", "revoked_privilege", &[Breach::Lost]);
    }

    #[test]
    #[ignore = "slow"]
    fn a_missing_guard() {
        catches("no_guard", "delay", &[Breach::StaleRow]);
    }

    #[test]
    #[ignore = "slow"]
    fn a_column_that_goes_by_arrival() {
        catches("column_by_arrival", "delay", &[Breach::StaleColumn]);
    }

    #[test]
    #[ignore = "slow"]
    fn an_event_that_passes_another() {
        catches("pass_in_line", "delay", &[Breach::OutOfOrder]);
    }

    #[test]
    #[ignore = "slow"]
    fn a_backfill_that_trusts_its_cursor() {
        catches(
            "backfill_by_cursor",
            "killed_backfill",
            &[Breach::AppliedTwice],
        );
    }

    #[test]
    #[ignore = "slow"]
    fn a_rebuild_that_switches_too_early() {
        catches("early_switch", "killed_rebuild", &[Breach::WrongTotal]);
    }

    #[test]
    #[ignore = "slow"]
    fn a_replica_that_ignores_the_current_file() {
        catches("no_file_check", "changed_file", &[Breach::HandlerLeftOut]);
    }

    #[test]
    #[ignore = "slow"]
    fn a_missing_fence() {
        catches(
            "no_fence",
            "restore_in_place",
            &[Breach::Lost, Breach::AuditFailed],
        );
    }
}
