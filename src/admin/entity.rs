//! An entity, as a person names it.

use uuid::Uuid;

use super::{Error, Ledger};
use crate::config::{EventPart, Source};
use crate::decode::event::entity::{name_of, parts_of};
use crate::decode::event::identity::Identifier;
use crate::engine::{Role, Writer};
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::model::value::{Datum, identifier};
use crate::telemetry::Tally;

#[derive(Clone, Default)]
pub struct Entity {
    /// One for each part of its name; or the whole name, as `status` gives it.
    pub parts: Vec<String>,
    pub tenant: Option<String>,
    /// Look only in this source's scope.
    pub source: Option<String>,
}

/// An entity in one scope.
pub(super) struct Scoped<'a> {
    pub key: Key,
    pub parts: Vec<String>,
    pub tenant: Option<String>,
    /// The first of that scope.
    pub source: &'a Source,
}

impl Entity {
    /// One for each scope whose entities have names of this form. Never empty.
    pub(super) async fn find<'a>(&self, ledger: &'a Ledger) -> Result<Vec<Scoped<'a>>, Error> {
        let pipeline = &ledger.pipeline;
        let sources = match &self.source {
            Some(name) => std::slice::from_ref(&pipeline.sources[ledger.source_index(name)?]),
            None => &pipeline.sources,
        };
        if !sources.iter().any(Source::has_entities) {
            return Err(Error::bad_request(
                "the pipeline file does not say what these events are about",
                "add `entity: $.field` under the source's `event`",
            ));
        }
        let mut found: Vec<Scoped> = Vec::new();
        for scoped in sources
            .iter()
            .filter_map(|source| self.within(&pipeline.name, source))
        {
            if found.iter().all(|known| known.key != scoped.key) {
                found.push(scoped);
            }
        }
        if found.is_empty() {
            return Err(Error::bad_request(
                "no source of this pipeline has entities of that form",
                "give --entity once for each part of `event.entity`, and --tenant exactly where the source defines a tenant",
            ));
        }
        if !ledger.is_upgraded().await? {
            return Err(Error::failed(
                "the ledger is from a release that knows no entities",
                "run the pipeline with this release, or `counterfoil migrate FILE`",
            ));
        }
        Ok(found)
    }

    /// The same, for an action that cannot be undone. Account 7 and order 7 must not pass for one.
    pub(super) async fn find_surely<'a>(
        &self,
        ledger: &'a Ledger,
    ) -> Result<Vec<Scoped<'a>>, Error> {
        let found = self.find(ledger).await?;
        if found.len() > 1 && !found.iter().all(Scoped::is_distinctive) {
            let names: Vec<&str> = found.iter().map(|scoped| &*scoped.source.name).collect();
            return Err(Error::bad_request(
                format!(
                    "the sources {} may each mean something else by that name",
                    names.join(" and ")
                ),
                "name one with --source",
            ));
        }
        Ok(found)
    }

    fn within<'a>(&self, pipeline: &str, source: &'a Source) -> Option<Scoped<'a>> {
        let given = match &self.parts[..] {
            [whole] if source.event.entity.len() > 1 => parts_of(whole),
            parts => parts.to_vec(),
        };
        let has_tenant = source.event.part(EventPart::Tenant).is_some();
        if given.len() != source.event.entity.len() || has_tenant != self.tenant.is_some() {
            return None;
        }
        let spelt = |text: &String| Some(identifier(Datum::Text(text)).ok()?.into_owned());
        let parts: Vec<String> = given.iter().map(spelt).collect::<Option<_>>()?;
        let tenant = self.tenant.as_ref().and_then(spelt);
        let key =
            Identifier::new(pipeline, source, None).entity_key(tenant.as_deref(), &name_of(&parts));
        Some(Scoped {
            key,
            parts,
            tenant,
            source,
        })
    }
}

impl Scoped<'_> {
    pub fn name(&self) -> String {
        name_of(&self.parts)
    }

    pub fn is_distinctive(&self) -> bool {
        self.parts.iter().all(|part| is_distinctive(part))
    }
}

/// Whether a text that holds this word is about the entity, and does not hold it by chance.
pub(super) fn is_distinctive(word: &str) -> bool {
    word.chars().count() >= 4 && word.parse::<f64>().is_err()
}

pub(super) fn keys(found: &[Scoped]) -> Vec<Key> {
    found.iter().map(|scoped| scoped.key).collect()
}

pub(super) fn uuids(found: &[Scoped]) -> Vec<Uuid> {
    found.iter().map(|scoped| scoped.key.into()).collect()
}

/// Applies the events that an action has released, so that they need no running replica.
pub(super) async fn release(ledger: &Ledger, entities: &[Key]) -> Result<Released, Error> {
    if entities.is_empty() {
        return Ok(Released::default());
    }
    let mut writer = Writer::patient(&ledger.engine(Role::Command).await?);
    writer.release(entities).await?;
    Ok(writer.released().into())
}

/// What became of held events.
#[derive(Clone, Copy, Default)]
pub struct Released {
    pub events: u64,
    /// Those of them that have failed, and hold the rest again.
    pub failed: u64,
}

impl From<&Tally> for Released {
    fn from(tally: &Tally) -> Self {
        Self {
            events: tally.all_events(),
            failed: tally.events(Outcome::Failed),
        }
    }
}
