//! The faults. Each starts while a replica is inside a transaction, shows that it has bitten, and
//! heals what a person would have to.

mod brokers;
mod consumers;
mod database;
mod logs;
mod network;
mod restores;

use crate::scene::Scene;

pub struct Fault {
    pub name: &'static str,
    /// Whether it would disturb the other users of a server.
    pub needs_own_servers: bool,
    pub pace: Pace,
    pub inject: fn(&mut Scene),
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
    ($($module:ident::$name:ident, $pace:ident, $servers:ident;)+) => {
        pub const ALL: &[Fault] = &[$(
            Fault { name: stringify!($name), needs_own_servers: $servers, pace: Pace::$pace, inject: $module::$name },
        )+];
    };
}

const SHARED: bool = false;
const OWN: bool = true;

faults! {
    consumers::kill, Quick, SHARED;
    consumers::freeze, Alone, SHARED;
    consumers::freeze_in_transaction, Alone, SHARED;
    consumers::freeze_in_copy, Alone, SHARED;
    consumers::scale_up, Quick, SHARED;
    consumers::scale_down, Quick, SHARED;
    consumers::rolling_restart, Opening, SHARED;
    consumers::switch_group_protocol, Opening, OWN;
    consumers::wrong_clock, Alone, SHARED;
    network::cut, Quick, SHARED;
    network::black_hole, Alone, SHARED;
    network::delay, Quick, SHARED;
    network::lost_commit_answer, Quick, SHARED;
    network::kafka_cut, Alone, OWN;
    network::kafka_black_hole, Alone, OWN;
    database::postgres_restart, Alone, OWN;
    database::postgres_kill, Alone, OWN;
    database::ended_backends, Quick, SHARED;
    database::deadlock, Quick, SHARED;
    database::long_lock, Alone, SHARED;
    database::too_many_connections, Quick, SHARED;
    database::full_disk, Alone, OWN;
    database::revoked_privilege, Quick, SHARED;
    database::read_only, Quick, SHARED;
    restores::promotion, Alone, OWN;
    restores::restore, Alone, OWN;
    restores::restore_in_place, Alone, SHARED;
    brokers::killed_leader, Alone, OWN;
    brokers::killed_coordinator, Alone, OWN;
    brokers::cluster_down, Alone, OWN;
    logs::added_partition, Alone, SHARED;
    logs::aborted_transaction, Quick, SHARED;
    logs::deleted_records, Alone, SHARED;
    logs::recreated_topic, Alone, SHARED;
    logs::unclean_election, Alone, OWN;
}

pub fn named(name: &str) -> Result<&'static Fault, String> {
    let names = || ALL.iter().map(|fault| fault.name).collect::<Vec<_>>().join(", ");
    ALL.iter().find(|fault| fault.name == name).ok_or_else(|| format!("the faults are {}", names()))
}
