//! How each connector says where a change lies in its database's log.

use super::facts::Facts;
use crate::decode::change::position::{Position, name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connector {
    Postgres,
    /// MySQL and MariaDB.
    Binlog,
    SqlServer,
    Oracle,
    MongoDb,
    Unknown,
}

/// Where a change lies.
#[derive(Default)]
pub struct Place<'a> {
    /// The same whenever the connector sends the change again.
    pub id: String,
    /// With only what the log says filled in.
    pub position: Position,
    /// Whether one row can change twice at this place, so that the id needs the row's contents.
    pub is_shared: bool,
    /// Whether the record tells two changes of one row apart, so that only a changed key has two at one place.
    pub is_exact: bool,
    /// Set where the order of a transaction's changes can mislead: the part of it in which that is so.
    pub unordered_within: Option<&'a str>,
    /// The file and the position in one server's binlog, if `id` holds for every server.
    pub in_binlog: Option<(&'a str, &'a str)>,
}

impl Connector {
    /// A flattened row seldom has the connector's name, and is known by its fields.
    pub fn of(facts: Facts) -> Self {
        let has = |name| facts.get(name).is_some();
        match facts.get("connector") {
            Some("postgresql") => Self::Postgres,
            Some("mysql" | "mariadb") => Self::Binlog,
            Some("sqlserver") => Self::SqlServer,
            Some("oracle") => Self::Oracle,
            // Flattening has made its documents rows, and left out most of their places.
            Some("mongodb") if !facts.is_flattened() => Self::MongoDb,
            Some(_) => Self::Unknown,
            None if has("lsn") => Self::Postgres,
            None if has("file") && has("pos") => Self::Binlog,
            None if has("commit_lsn") => Self::SqlServer,
            None if has("scn") => Self::Oracle,
            None => Self::Postgres,
        }
    }

    /// `None` if the record does not say.
    pub fn place(self, facts: Facts<'_>, is_snapshot: bool) -> Option<Place<'_>> {
        match self {
            Self::Postgres | Self::Unknown => postgres(facts),
            Self::Binlog => binlog(facts, is_snapshot),
            Self::SqlServer => sql_server(facts, is_snapshot),
            Self::Oracle => oracle(facts, is_snapshot),
            Self::MongoDb => mongodb(facts).filter(|_| !is_snapshot),
        }
    }

    /// Whether it always logs a deleted row whole. The others log what the table is set up for.
    pub fn logs_whole_rows(self) -> bool {
        matches!(self, Self::Binlog | Self::SqlServer)
    }
}

fn number(text: &str) -> Option<u128> {
    text.parse::<u64>().ok().map(u128::from)
}

/// Of the forms `0000003a:00000f10:000c` and `0x000123.0000abcd.0010`.
fn hex_number(text: &str) -> Option<u128> {
    u128::from_str_radix(
        &text.trim().trim_start_matches("0x").replace([':', '.'], ""),
        16,
    )
    .ok()
}

fn postgres(facts: Facts<'_>) -> Option<Place<'_>> {
    let lsn = number(facts.of_log("lsn")?)?;
    // A change that was made early in a long transaction still follows the commit before its own.
    let last_commit = facts
        .get("sequence")
        .and_then(|list| list.split(',').next());
    let last_commit = last_commit.and_then(|first| number(first.trim_matches(['[', '"', ' '])));
    let position = Position {
        transaction: lsn.max(last_commit.unwrap_or(0)),
        steps: [lsn, 0, 0],
        ..Position::default()
    };
    Some(Place {
        id: lsn.to_string(),
        position,
        is_exact: true,
        ..Place::default()
    })
}

/// `pos` is where an event starts in `file`, and `row` counts within the event. The events of a
/// compressed transaction share one `pos`.
fn binlog(facts: Facts<'_>, is_snapshot: bool) -> Option<Place<'_>> {
    let file = facts.of_log("file")?;
    let pos = facts.of_log("pos")?;
    let row = facts.of_log("row")?;
    // The number outgrows its six digits, so names do not sort as text.
    let (stem, file_number) = file
        .rsplit_once(['.', '-'])
        .filter(|(_, last)| number(last).is_some())
        .or_else(|| {
            // MariaDB's binlog in InnoDB has files such as `binlog-000001.ibb`.
            file.rsplit_once('.')?.0.rsplit_once('-')
        })?;
    let server = facts.of_log("server_id").unwrap_or_default();
    // Without `before`, nothing would show that `row` has started again within a shared `pos`.
    let is_exact = facts.source.is_some();
    let row_step = if is_exact { number(row)? } else { 0 };
    let mut place = Place {
        is_shared: true,
        is_exact,
        unordered_within: Some(pos),
        ..Place::default()
    };
    match facts
        .of_log("gtid")
        .filter(|_| !is_snapshot)
        .and_then(|gtid| Some((gtid, split_gtid(gtid, server)?)))
    {
        // After a failover another server has the transaction under its GTID, at another place.
        Some((gtid, (log, transaction))) => {
            place.id = format!("{gtid}:{row}");
            place.position = Position {
                transaction,
                steps: [number(pos)?, row_step, 0],
                log,
                copy: name(&[file]),
                ..Position::default()
            };
            place.in_binlog = Some((file, pos));
        }
        None => {
            place.id = if is_snapshot {
                format!("{file}:{pos}")
            } else {
                format!("{server}:{file}:{pos}:{row}")
            };
            place.position = Position {
                transaction: (number(file_number)? * 10u128.pow(12)) + number(pos)?,
                steps: [0, if is_snapshot { 0 } else { row_step }, 0],
                log: name(&[stem, server]),
                copy: name(&[file]),
                ..Position::default()
            };
        }
    }
    Some(place)
}

/// The name of the sequence that the GTID counts in, and its number there.
fn split_gtid(gtid: &str, server: &str) -> Option<(u64, u128)> {
    match gtid.rsplit_once(':') {
        // MySQL's `UUID:NUMBER` or `UUID:TAG:NUMBER`. Members of a replication group share the
        // UUID, and each has its own block of numbers.
        Some((origin, count)) => Some((name(&[origin, server]), number(count)?)),
        // MariaDB's `DOMAIN-SERVER-NUMBER` counts on when another server takes over the domain.
        None => Some((
            name(&[gtid.split_once('-')?.0]),
            number(gtid.rsplit_once('-')?.1)?,
        )),
    }
}

/// A snapshot's row has only the LSN that streaming goes on from.
fn sql_server(facts: Facts<'_>, is_snapshot: bool) -> Option<Place<'_>> {
    let commit = facts.of_log("commit_lsn")?;
    let log = name(&[facts.of_log("db").unwrap_or_default()]);
    let position = Position {
        transaction: hex_number(commit)?,
        log,
        ..Position::default()
    };
    if is_snapshot {
        return Some(Place {
            id: commit.to_owned(),
            position,
            ..Place::default()
        });
    }
    let change = facts.of_log("change_lsn")?;
    let serial = facts.of_log("event_serial_no").unwrap_or("0");
    Some(Place {
        id: format!("{commit}:{change}:{serial}"),
        position: Position {
            steps: [hex_number(change)?, number(serial)?, 0],
            ..position
        },
        is_exact: facts.of_log("event_serial_no").is_some(),
        unordered_within: Some(commit),
        ..Place::default()
    })
}

/// Many changes share an SCN. LogMiner adds `txSeq` or `rs_id` and `ssn`, XStream adds
/// `lcr_position`, and OpenLogReplicator adds nothing.
fn oracle(facts: Facts<'_>, is_snapshot: bool) -> Option<Place<'_>> {
    let scn = number(facts.of_log("scn")?)?;
    let log = name(&[facts.of_log("db").unwrap_or_default()]);
    if is_snapshot {
        let position = Position {
            transaction: scn,
            log,
            ..Position::default()
        };
        return Some(Place {
            id: scn.to_string(),
            position,
            ..Place::default()
        });
    }
    let number_of = |name| facts.of_log(name).and_then(number);
    let in_transaction = number_of("txSeq").or_else(|| facts.of_log("rs_id").and_then(hex_number));
    let position = Position {
        transaction: number_of("commit_scn").unwrap_or(scn),
        steps: [
            scn,
            in_transaction.unwrap_or(0),
            number_of("ssn").unwrap_or(0),
        ],
        log,
        ..Position::default()
    };
    let parts = ["txId", "txSeq", "rs_id", "ssn", "row_id", "lcr_position"];
    let parts = parts.map(|name| facts.of_log(name).unwrap_or_default().trim());
    let id = format!("{scn}:{}", parts.join(":"));
    Some(Place {
        id,
        position,
        is_shared: true,
        is_exact: in_transaction.is_some(),
        ..Place::default()
    })
}

/// `ord` counts within a second of the cluster's time, and a transaction's changes share it. The
/// record lacks that second, and has the primary's clock instead.
fn mongodb(facts: Facts<'_>) -> Option<Place<'_>> {
    let millis = facts.source_millis()?;
    let ord = facts.get("ord")?;
    Some(Place {
        id: format!("{millis}:{ord}"),
        position: Position {
            transaction: number(millis)?,
            steps: [number(ord)?, 0, 0],
            ..Position::default()
        },
        ..Place::default()
    })
}
