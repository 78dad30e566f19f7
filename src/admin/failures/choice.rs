//! Which failures an action is about.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::admin::{Entity, Error, Ledger, entity};
use crate::ledger::inbox::{Filter, Kind, TextSearch};
use crate::model::outcome::{FailureReason, InboxState};

/// These may be repeats, or out of turn. Applying one is a decision of its own, which "retry all" must not make.
pub const ONLY_WHEN_NAMED: [FailureReason; 5] = [
    FailureReason::Conflict,
    FailureReason::TooOld,
    FailureReason::Unknown,
    FailureReason::SequenceReused,
    FailureReason::SequenceSkipped,
];

/// Every filter that is given must hold. A queued job stores it, so do not rename its fields.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Choice {
    pub ids: Vec<i64>,
    /// Confirms that having no ids and no entity is meant. Only a list does without.
    pub all: bool,
    pub state: Option<InboxState>,
    pub reason: Option<FailureReason>,
    pub event_type: Option<String>,
    pub handler: Option<String>,
    pub source: Option<String>,
    pub tenant: Option<String>,
    /// The parts of its name.
    pub entity: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub kind: Option<Kind>,
    pub search: Option<TextSearch>,
    pub after_id: Option<i64>,
    pub last_id: Option<i64>,
    pub unchanged_since: Option<Timestamp>,
}

impl Choice {
    pub fn require_ids_or_all(&self) -> Result<(), Error> {
        if self.ids.is_empty() && self.entity.is_empty() && !self.all {
            return Err(Error::bad_request(
                "no failure was chosen",
                "give ids from `counterfoil failures list`, --entity, or --all",
            ));
        }
        Ok(())
    }

    /// A closed row can be read when it is asked for by its id or its state.
    pub(super) async fn for_reading(&self, ledger: &Ledger) -> Result<Filter, Error> {
        let scope = Filter {
            with_closed: self.names_rows(),
            ..Filter::default()
        };
        self.narrow(ledger, scope).await
    }

    pub(in crate::admin) async fn for_retrying(&self, ledger: &Ledger) -> Result<Filter, Error> {
        self.require_ids_or_all()?;
        let mut scope = Filter::default();
        if self.ids.is_empty() && self.reason.is_none() {
            scope.except_reasons = ONLY_WHEN_NAMED.map(FailureReason::name).into();
        }
        self.narrow(ledger, scope).await
    }

    pub(in crate::admin) async fn for_discarding(&self, ledger: &Ledger) -> Result<Filter, Error> {
        self.require_ids_or_all()?;
        if let Some(entity) = self.entity() {
            entity.find_surely(ledger).await?;
        }
        let scope = Filter {
            with_unerased: self.names_rows(),
            ..Filter::default()
        };
        self.narrow(ledger, scope).await
    }

    fn entity(&self) -> Option<Entity> {
        (!self.entity.is_empty()).then(|| Entity {
            parts: self.entity.clone(),
            tenant: self.tenant.clone(),
            source: self.source.clone(),
        })
    }

    fn names_rows(&self) -> bool {
        !self.ids.is_empty() || self.state.is_some()
    }

    async fn narrow(&self, ledger: &Ledger, scope: Filter) -> Result<Filter, Error> {
        self.require_known_names(ledger, &scope).await?;
        self.require_known_ids(ledger, &scope).await?;
        let entities = match self.entity() {
            Some(entity) => entity::uuids(&entity.find(ledger).await?),
            None => Vec::new(),
        };
        Ok(Filter {
            entities,
            tenant: self.tenant.clone(),
            ids: self.ids.clone(),
            state: self.state.map(InboxState::name),
            reason: self.reason.map(FailureReason::name),
            event_type: self.event_type.clone(),
            handler: self.handler.clone(),
            source: self.source.clone(),
            since: self.since,
            until: self.until,
            kind: self.kind.clone(),
            search: self.search.clone(),
            after_id: self.after_id,
            last_id: self.last_id,
            unchanged_since: self.unchanged_since,
            ..scope
        })
    }

    /// A name that the file no longer has can still be in the inbox.
    async fn require_known_names(&self, ledger: &Ledger, scope: &Filter) -> Result<(), Error> {
        if let Some(name) = &self.handler
            && let Err(unknown) = ledger.handler_index(name)
        {
            let of_handler = Filter {
                handler: Some(name.clone()),
                ..scope.clone()
            };
            if !matches_any(ledger, of_handler).await? {
                return Err(unknown);
            }
        }
        if let Some(name) = &self.source
            && let Err(unknown) = ledger.source_index(name)
        {
            let of_source = Filter {
                source: Some(name.clone()),
                ..scope.clone()
            };
            if !matches_any(ledger, of_source).await? {
                return Err(unknown);
            }
        }
        Ok(())
    }

    async fn require_known_ids(&self, ledger: &Ledger, scope: &Filter) -> Result<(), Error> {
        let kind = if scope.with_closed {
            "failure"
        } else {
            "waiting or dead failure"
        };
        for &id in &self.ids {
            let with_id = Filter {
                ids: vec![id],
                ..scope.clone()
            };
            if !matches_any(ledger, with_id).await? {
                return Err(Error::failed(
                    format!("there is no {kind} with the id {id}"),
                    "take an id from `counterfoil failures list`",
                ));
            }
        }
        Ok(())
    }
}

async fn matches_any(ledger: &Ledger, filter: Filter) -> Result<bool, Error> {
    let rows = ledger
        .store
        .transact(async |db| filter.list(db, 0).await)
        .await?;
    Ok(!rows.is_empty())
}
