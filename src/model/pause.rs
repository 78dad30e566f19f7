//! Faults that are no event's own. They stop the pipeline until they heal, and park nothing.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::named::named;
use super::outcome::Hold;

const PRIVILEGES: &str = "grant it to the role of database.url: USAGE on a sequence, EXECUTE on a function; for a table or a schema, `counterfoil check FILE` gives the GRANT";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum PauseReason {
    DatabaseUnavailable,
    DatabaseReadOnly,
    DatabaseResources,
    DatabaseBusy,
    DatabaseAccess,
    DatabaseError,
    SchemaMismatch,
    KafkaUnavailable,
    KafkaAccess,
    TopicMissing,
    TopicRecreated,
    LogTruncated,
    Gap,
    UnreadableBatch,
    Breaker,
    DefinitionChanged,
    LedgerTooNew,
    DestinationUnavailable,
    DestinationAccess,
    FileRefused,
    RegistryUnavailable,
    RegistryAccess,
    SourceTruncated,
    UnknownConnector,
    Superseded,
    TablePartitionMissing,
    HeldLimit,
    /// By `counterfoil pause`.
    Requested,
}
named!(PauseReason);

impl PauseReason {
    /// Whether waiting alone cannot end the pause.
    pub fn needs_person(self) -> bool {
        !matches!(
            self,
            Self::DatabaseUnavailable
                | Self::DatabaseReadOnly
                | Self::DatabaseResources
                | Self::DatabaseBusy
                | Self::KafkaUnavailable
                | Self::DestinationUnavailable
                | Self::RegistryUnavailable
                | Self::Superseded
        )
    }

    /// Whether the ledger now means something else than this process takes it to.
    pub fn outdates_process(self) -> bool {
        matches!(
            self,
            Self::DefinitionChanged | Self::LedgerTooNew | Self::Superseded
        )
    }

    fn advice(self) -> &'static str {
        match self {
            Self::DatabaseUnavailable => {
                "check that Postgres is up and that database.url reaches it"
            }
            Self::DatabaseReadOnly => "point database.url at a primary that takes writes",
            Self::DatabaseResources => "free disk space, memory or connections in Postgres",
            Self::DatabaseBusy => {
                "look for the transaction that holds the lock in pg_stat_activity"
            }
            Self::DatabaseAccess => {
                "correct the credentials in database.url, or grant the privilege"
            }
            Self::DatabaseError => {
                "look up the SQLSTATE in the log of Postgres and remove its cause"
            }
            Self::SchemaMismatch => "restore the table, or change the pipeline file to match it",
            Self::KafkaUnavailable => "check that Kafka is up and that kafka.brokers reaches it",
            Self::KafkaAccess => {
                "correct the credentials or the token endpoint in kafka.properties, or grant Read on the topics and the group"
            }
            Self::TopicMissing => "create the topic, or correct its name in the pipeline file",
            Self::TopicRecreated | Self::LogTruncated | Self::Gap => {
                "run `counterfoil accept FILE gap` to go on without the lost records, and have their producer send them again"
            }
            Self::DestinationUnavailable => {
                "check that the destination is up; its messages wait, and spend no attempts"
            }
            Self::DestinationAccess => "correct the destination's address, topic or credentials",
            Self::FileRefused => {
                "correct the file or the source's settings, or take the file away; other files still load"
            }
            Self::RegistryUnavailable => {
                "check that the schema registry is up and that registry.url reaches it"
            }
            Self::RegistryAccess => "correct registry.url or its credentials",
            Self::SourceTruncated => {
                "delete the mirror's rows that the source has lost, then run `counterfoil accept FILE failures`; or set `debezium: { truncate: ignore }`"
            }
            Self::UnknownConnector => {
                "give the handler a `newest_by` and the source an `event.id`, or set `debezium: { order: arrival }`"
            }
            Self::UnreadableBatch => {
                "if it inflates past receive.message.max.bytes (100 MB), raise that in kafka.properties; or skip it with `counterfoil rewind --force`"
            }
            Self::Breaker => {
                "correct the pipeline file or the table, or run `counterfoil accept FILE failures` to park these events"
            }
            Self::Superseded => {
                "let the rollout replace this replica; it goes on by itself once no replica of the other file is left"
            }
            Self::TablePartitionMissing => {
                "create the table's partition, or run `counterfoil accept FILE failures` to park these events"
            }
            Self::HeldLimit => {
                "`counterfoil status FILE` names the entity; have its missing event sent, retry its failure, run `counterfoil accept FILE sequence --entity E`, or raise limits.held_events"
            }
            Self::Requested => "run `counterfoil resume FILE`",
            Self::LedgerTooNew => "run the release that upgraded the ledger, or a later one",
            Self::DefinitionChanged => {
                "restart with the current pipeline file, or run `counterfoil accept FILE change`"
            }
        }
    }
}

/// A fault that is no event's own. Work waits until it has passed, or a person has mended it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}\n  fix: {}", self.advice())]
pub struct Pause {
    pub reason: PauseReason,
    /// Logged, so it holds no secret and nothing of a payload.
    pub cause: String,
    pub sqlstate: Option<String>,
    /// What to do, if whoever found the pause knows better than its reason does.
    pub fix: Option<String>,
}

impl From<Hold> for PauseReason {
    fn from(hold: Hold) -> Self {
        match hold {
            Hold::Truncate => Self::SourceTruncated,
            Hold::MissingPartition => Self::TablePartitionMissing,
            Hold::TableDiffers => Self::SchemaMismatch,
            Hold::UnknownConnector => Self::UnknownConnector,
        }
    }
}

impl Pause {
    pub fn new(reason: PauseReason, cause: impl Into<String>) -> Self {
        Self {
            reason,
            cause: cause.into(),
            sqlstate: None,
            fix: None,
        }
    }

    pub fn advice(&self) -> &str {
        match (&self.fix, self.sqlstate.as_deref()) {
            (Some(fix), _) => fix,
            (_, Some("3D000")) => "correct the database's name in database.url, or create it",
            (_, Some("42501")) => PRIVILEGES,
            _ => self.reason.advice(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ledgers and alerts hold these names, and renaming a variant would change them.
    #[test]
    fn released_names_stay() {
        assert_eq!(
            PauseReason::NAMES.join(" "),
            "database_unavailable database_read_only database_resources database_busy \
             database_access database_error schema_mismatch kafka_unavailable kafka_access \
             topic_missing topic_recreated log_truncated gap unreadable_batch breaker \
             definition_changed ledger_too_new destination_unavailable destination_access \
             file_refused registry_unavailable registry_access source_truncated \
             unknown_connector superseded table_partition_missing held_limit requested"
        );
    }
}
