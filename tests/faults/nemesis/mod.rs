//! The faults. Each starts while a replica is inside a transaction, shows that it has bitten, and
//! heals what a person would have to.

mod backlogs;
mod brokers;
mod consumers;
mod database;
mod jobs;
mod logs;
mod network;
mod restores;
mod rollouts;

use crate::scene::Scene;

pub struct Fault {
    pub name: &'static str,
    pub needs: Needs,
    pub pace: Pace,
    pub inject: fn(&mut Scene),
}

/// A server that the fault would spoil for other tests, or a pipeline of a certain kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    OwnPostgres,
    OwnCluster,
    /// The whole round then has that workload; see [`crate::workload::Workload::folds`].
    FoldingPipeline,
    /// No webhook, and no fault that takes records from Kafka.
    WholeHistory,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// May strike while the replicas are still getting over the last fault.
    Quick,
    /// Starts from calm.
    Alone,
    /// Replaces every replica, so it comes first and the oldest then lives through the rest.
    Opening,
}

macro_rules! faults {
    ($($module:ident::$name:ident, $pace:ident, $needs:ident;)+) => {
        pub const ALL: &[Fault] = &[$(
            Fault { name: stringify!($name), needs: Needs::$needs, pace: Pace::$pace, inject: $module::$name },
        )+];
    };
}

faults! {
    consumers::kill, Quick, Nothing;
    consumers::freeze, Alone, Nothing;
    consumers::freeze_in_transaction, Alone, Nothing;
    consumers::freeze_in_copy, Alone, Nothing;
    consumers::scale_up, Quick, Nothing;
    consumers::scale_down, Quick, Nothing;
    consumers::rolling_restart, Opening, Nothing;
    consumers::switch_group_protocol, Opening, OwnCluster;
    consumers::wrong_clock, Alone, Nothing;
    backlogs::dropped_bytes, Opening, FoldingPipeline;
    rollouts::changed_file, Opening, Nothing;
    rollouts::failed_rollout, Alone, Nothing;
    jobs::killed_backfill, Opening, WholeHistory;
    jobs::killed_rebuild, Alone, WholeHistory;
    network::cut, Quick, Nothing;
    network::black_hole, Alone, Nothing;
    network::delay, Quick, Nothing;
    network::lost_commit_answer, Quick, Nothing;
    network::kafka_cut, Alone, OwnCluster;
    network::kafka_black_hole, Alone, OwnCluster;
    database::postgres_restart, Alone, OwnPostgres;
    database::postgres_kill, Alone, OwnPostgres;
    database::ended_backends, Quick, Nothing;
    database::deadlock, Quick, Nothing;
    database::long_lock, Alone, Nothing;
    database::too_many_connections, Quick, Nothing;
    database::full_disk, Alone, OwnPostgres;
    database::revoked_privilege, Quick, Nothing;
    database::read_only, Quick, Nothing;
    restores::promotion, Alone, OwnPostgres;
    restores::restore, Alone, OwnPostgres;
    restores::restore_in_place, Alone, Nothing;
    brokers::killed_leader, Alone, OwnCluster;
    brokers::killed_coordinator, Alone, OwnCluster;
    brokers::cluster_down, Alone, OwnCluster;
    logs::added_partition, Alone, Nothing;
    logs::aborted_transaction, Quick, Nothing;
    logs::deleted_records, Alone, Nothing;
    logs::recreated_topic, Alone, Nothing;
    logs::unclean_election, Alone, OwnCluster;
}

pub fn named(name: &str) -> Result<&'static Fault, String> {
    let names = || {
        ALL.iter()
            .map(|fault| fault.name)
            .collect::<Vec<_>>()
            .join(", ")
    };
    ALL.iter()
        .find(|fault| fault.name == name)
        .ok_or_else(|| format!("the faults are {}", names()))
}
