//! Reads the stored events and messages that the ledger has not attributed to the entity.

use super::Unattributed;
use super::attribution::{Likelihood, by_text};
use crate::admin::entity::{self, Scoped};
use crate::admin::{Error, Ledger};
use crate::config::Pipeline;
use crate::decode::event::identity::Identifier;
use crate::decode::event::{Event, Scratch};
use crate::decode::wire::Translator;
use crate::ledger::erasure::{self, FoundEvent, Numbered, Subject, SuspectEvent};
use crate::ledger::{pipelines, timeline};
use crate::model::record::Record;
use crate::pg::Db;

struct Search<'a> {
    pipeline: &'a Pipeline,
    found: &'a [Scoped<'a>],
    translators: Vec<Translator>,
    identifiers: Vec<Identifier>,
    subject: Subject,
    unattributed: Unattributed,
}

/// Whose a record is.
enum Reading {
    Own(FoundEvent),
    Anothers,
    Unreadable,
}

pub async fn search(
    ledger: &Ledger,
    found: &[Scoped<'_>],
) -> Result<(Subject, Unattributed), Error> {
    let Ledger { pipeline, store } = ledger;
    let salt = store.transact(async |db| pipelines::salt(db).await).await?;
    let identifier = |source| Identifier::new(&pipeline.name, source, salt);
    let mut search = Search {
        pipeline,
        found,
        translators: Translator::all(pipeline)
            .map_err(|problem| pipeline.problems(vec![problem]))?,
        identifiers: pipeline.sources.iter().map(identifier).collect(),
        subject: Subject {
            keys: entity::keys(found),
            name: found.first().map(Scoped::name).unwrap_or_default(),
            is_distinctive: found.iter().all(Scoped::is_distinctive),
            ..Subject::default()
        },
        unattributed: Unattributed::default(),
    };
    // Whatever mentions the entity holds each part of its name, and the longest is the rarest.
    let parts = found.iter().flat_map(|scoped| &scoped.parts);
    let word = parts
        .max_by_key(|part| part.len())
        .map_or("", String::as_str);

    let mut next = Some(0);
    while let Some(after) = next {
        let look = async |db: Db<'_>| {
            erasure::suspect_events(db, pipeline, &search.subject.keys, word, after).await
        };
        let (suspects, last) = store.transact(look).await?;
        for suspect in suspects {
            search.judge_event(suspect).await?;
        }
        next = last;
    }
    search.messages(ledger, word).await?;
    let shared =
        async |db: Db<'_>| erasure::shared_partial_rows(db, &search.subject.keys, word).await;
    search.unattributed.partial_rows = store.transact(shared).await?;
    Ok((search.subject, search.unattributed))
}

impl Search<'_> {
    async fn judge_event(&mut self, suspect: SuspectEvent) -> Result<(), Error> {
        let SuspectEvent {
            id,
            record,
            original_payload,
            text,
            has_entity,
        } = suspect;
        let reading = match &record {
            Some(record) => self.read(id, record).await?,
            None => Reading::Unreadable,
        };
        let is_unreadable = matches!(reading, Reading::Unreadable) && !has_entity;
        let likelihood = self.likelihood(record.as_ref(), &text);
        match reading {
            Reading::Own(event) => {
                self.subject.events.push(event);
                return Ok(());
            }
            _ if is_unreadable && likelihood == Likelihood::Sure => {
                self.subject.events.push(FoundEvent {
                    id,
                    receipt: None,
                    numbered: None,
                });
                return Ok(());
            }
            _ if likelihood != Likelihood::Unmentioned => self.unattributed.failures.push(id),
            _ if is_unreadable => self.unattributed.unreadable.push(id),
            _ => {}
        }
        if let Some((record, body)) = record.zip(original_payload) {
            let original = Record {
                body: Some(body),
                ..record
            };
            let text = original.body.as_deref().unwrap_or_default();
            let is_own = match self.read(id, &original).await? {
                Reading::Own(_) => true,
                Reading::Anothers => false,
                Reading::Unreadable => self.likelihood(Some(&original), text) == Likelihood::Sure,
            };
            self.subject.originals.extend(is_own.then_some(id));
        }
        Ok(())
    }

    async fn read(&self, id: i64, record: &Record) -> Result<Reading, Error> {
        let source = &self.pipeline.sources[record.source];
        let translator = &self.translators[record.source];
        let identifier = &self.identifiers[record.source];
        translator.fetch_schemas(record).await?;
        let mut scratch = Scratch::default();
        let Ok(event) = Event::decode(
            record,
            &source.event,
            translator,
            self.pipeline.limits,
            &mut scratch,
        ) else {
            return Ok(if source.has_entities() {
                Reading::Unreadable
            } else {
                Reading::Anothers
            });
        };
        Ok(match identifier.entity(&event) {
            Ok(Some(entity)) if self.subject.keys.contains(&entity) => {
                let number = event
                    .sequence()
                    .ok()
                    .flatten()
                    .filter(|_| source.is_numbered());
                Reading::Own(FoundEvent {
                    id,
                    receipt: identifier.receipt(&event).ok().map(|receipt| receipt.key),
                    numbered: number.map(|number| Numbered {
                        entity,
                        scope: source.event.scope.clone(),
                        first: source.sequence.first,
                        number,
                    }),
                })
            }
            Ok(_) => Reading::Anothers,
            Err(_) => Reading::Unreadable,
        })
    }

    /// Only a record of the entity's own scope can surely be its own.
    fn likelihood(&self, record: Option<&Record>, text: &[u8]) -> Likelihood {
        let source = record.map(|record| &self.pipeline.sources[record.source]);
        let in_scope = |scoped: &Scoped| match source {
            Some(source) if source.event.scope == scoped.source.event.scope => {
                by_text(scoped, record.map(|record| (source, record)), text)
            }
            Some(_) => by_text(scoped, None, text).min(Likelihood::Mentioned),
            None => by_text(scoped, None, text),
        };
        self.found
            .iter()
            .map(in_scope)
            .max()
            .unwrap_or(Likelihood::Unmentioned)
    }

    async fn messages(&mut self, Ledger { store, .. }: &Ledger, word: &str) -> Result<(), Error> {
        let sources = self
            .found
            .iter()
            .map(|scoped| &*scoped.source.name)
            .collect();
        let known_from = store
            .transact(async |db| timeline::start(db, sources).await)
            .await?;
        let mut caused = store
            .transact(async |db| self.subject.caused_messages(db).await)
            .await?;
        caused.sort_unstable();
        let mut next = Some(0);
        while let Some(after) = next {
            let look =
                async |db: Db<'_>| erasure::suspect_messages(db, word, known_from, after).await;
            let (suspects, last) = store.transact(look).await?;
            for suspect in suspects
                .iter()
                .filter(|own| caused.binary_search(&own.number).is_err())
            {
                match self.likelihood(None, suspect.text.as_bytes()) {
                    Likelihood::Sure if !suspect.is_attributed => {
                        self.subject.messages.push(suspect.number)
                    }
                    Likelihood::Unmentioned => {}
                    _ => self.unattributed.messages.push(suspect.id.to_string()),
                }
            }
            next = last;
        }
        Ok(())
    }
}
