//! The receipt's key and fingerprint. Postgres stores both, so their encoding must never change:
//! a new one would reopen every duplicate.

use std::borrow::Cow;
use std::num::NonZeroI32;

use smallvec::SmallVec;
use uuid::Uuid;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Event, unfit};
use crate::config::{EventPart, Source};
use crate::model::json::without_trailing_zeros;
use crate::model::key::Key;
use crate::model::outcome::Failure;
use crate::model::value::{Datum, identifier, parse_uuid};

const CONTENT_BITS: u32 = 40;

/// 24 bits that name the source and its `compare`, then 40 bits of the content's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub key: Key,
    /// Of the content as it is written. The first release knows no other.
    pub fingerprint: Fingerprint,
    /// The same, with the numbers that `compare` selects written without trailing zeros; or,
    /// without `compare`, with the branches that its unions have chosen.
    pub trimmed: Fingerprint,
    /// Whose id it is. Set only where a producer could have aimed that id at another's key.
    pub space: Option<NonZeroI32>,
}

/// Makes the receipts of one source.
#[derive(PartialEq)]
pub struct Identifier {
    pipeline: String,
    scope: String,
    source_bits: u64,
    /// The ledger's, if it has one.
    salt: Option<Uuid>,
    /// The space of UUID ids without a tenant, which need not be hashed for each event.
    uuids: Key,
}

impl Fingerprint {
    /// One that conflicts with those of the same `group` and another `content`.
    pub fn within(group: u64, content: u64) -> Self {
        Self(
            ((group >> CONTENT_BITS).max(1) << CONTENT_BITS | content & ((1 << CONTENT_BITS) - 1))
                as i64,
        )
    }
}

impl Receipt {
    /// Two sources spell one event differently, so only a source's own contents can conflict.
    pub fn conflicts_with(self, stored: Self) -> bool {
        let is_same_source =
            self.fingerprint.0 >> CONTENT_BITS == stored.fingerprint.0 >> CONTENT_BITS;
        // The first release stored one fingerprint, which then stands for both.
        let both_have_two =
            self.trimmed != self.fingerprint && stored.trimmed != stored.fingerprint;
        let may_differ = self.fingerprint != stored.fingerprint || both_have_two;
        is_same_source && may_differ && self.trimmed != stored.trimmed
    }

    /// Whether the receipt that is stored under its key belongs to another pipeline, scope or tenant.
    pub fn is_taken_by(self, stored: Self) -> bool {
        stored.space.is_some() && stored.space != self.space
    }

    /// The receipt of a conflict that is applied: keyed by the id and the content.
    pub fn of_conflict(self) -> Self {
        Self {
            key: conflict_key(self.key, self.trimmed),
            ..self
        }
    }

    /// What shows that this event, which no handler wanted, has used up a number. A receipt of its
    /// own would keep it from applying once a handler does want it.
    pub fn of_ignored(self, entity: Key, number: i64) -> Self {
        let parts = [
            &self.key.to_bytes()[..],
            &entity.to_bytes(),
            &number.to_be_bytes(),
        ];
        Self {
            key: Key::digest("ignored", &parts),
            space: None,
            ..self
        }
    }

    /// Each key that such a receipt can have. The first release keyed it by the content as it was written.
    pub fn conflict_keys(self) -> impl Iterator<Item = Key> {
        let as_written = (self.fingerprint != self.trimmed).then_some(self.fingerprint);
        std::iter::once(self.trimmed)
            .chain(as_written)
            .map(move |content| conflict_key(self.key, content))
    }
}

fn conflict_key(key: Key, content: Fingerprint) -> Key {
    Key::digest("conflict", &[&key.to_bytes(), &content.0.to_be_bytes()])
}

impl Identifier {
    pub fn new(pipeline: &str, source: &Source, salt: Option<Uuid>) -> Self {
        let compared: Vec<String> = source
            .event
            .compare
            .iter()
            .map(ToString::to_string)
            .collect();
        let hash = xxh3_64(format!("{} {}", source.name, compared.join(" ")).as_bytes());
        // Zero is left for receipts that came from no source.
        let source_bits = (hash >> CONTENT_BITS).max(1) << CONTENT_BITS;
        Self::within(pipeline, &source.event.scope, source_bits, salt)
    }

    fn within(pipeline: &str, scope: &str, source_bits: u64, salt: Option<Uuid>) -> Self {
        let uuids = Key::from(Uuid::nil());
        let unfinished = Self {
            pipeline: pipeline.to_owned(),
            scope: scope.to_owned(),
            source_bits,
            salt,
            uuids,
        };
        Self {
            uuids: unfinished.space(IdKind::Uuid, None),
            ..unfinished
        }
    }

    pub fn receipt(&self, event: &Event) -> Result<Receipt, Failure> {
        let id = event.id_parts()?;
        let tenant = event.part(EventPart::Tenant)?;
        let (key, space) = match identifier(tenant) {
            _ if id.is_empty() => (
                position_key(
                    event.record.origin.stream.id,
                    event.record.origin.stored_offset(),
                ),
                None,
            ),
            tenant => self.key_and_space(tenant.ok().as_deref(), &id),
        };
        if let Some((occurrence, shared_id)) = &event.view.occurrence {
            let fingerprint = Fingerprint::within(occurrence.pass, occurrence.place);
            return Ok(Receipt {
                key: self.key_with_id(event, shared_id)?,
                fingerprint,
                trimmed: fingerprint,
                space,
            });
        }
        let fingerprint =
            |hash: u64| Fingerprint((self.source_bits | hash & ((1 << CONTENT_BITS) - 1)) as i64);
        let (as_written, mut trimmed) = event.content_hashes()?;
        if event.envelope.compare.is_empty() {
            trimmed ^= event.view.branches;
        }
        Ok(Receipt {
            key,
            fingerprint: fingerprint(as_written),
            trimmed: fingerprint(trimmed),
            space,
        })
    }

    /// The key that an earlier release gave the event's receipt, if that was another.
    pub fn former_key(&self, event: &Event) -> Result<Option<Key>, Failure> {
        let id = event.view.former_id.as_deref();
        id.map(|id| self.key_with_id(event, id)).transpose()
    }

    fn key_with_id(&self, event: &Event, id: &str) -> Result<Key, Failure> {
        let tenant = identifier(event.part(EventPart::Tenant)?).ok();
        Ok(self.key(tenant.as_deref(), &[id.into()]))
    }

    pub fn key(&self, tenant: Option<&str>, id: &[Cow<str>]) -> Key {
        self.key_and_space(tenant, id).0
    }

    pub fn entity_key(&self, tenant: Option<&str>, name: &str) -> Key {
        self.digest("entity", tenant, [name.as_bytes()])
    }

    /// The key of the event's entity, if it has one.
    pub fn entity(&self, event: &Event) -> Result<Option<Key>, Failure> {
        let Some(name) = event.entity()? else {
            return Ok(None);
        };
        let tenant = identifier(event.part(EventPart::Tenant)?).ok();
        Ok(Some(self.entity_key(tenant.as_deref(), &name)))
    }

    /// What the ids of an event's messages are made from. They depend on the content, since a
    /// conflict that is applied is another event, and not on the salt, which a rebuilt database loses.
    pub fn message_seed(&self, event: &Event, receipt: Receipt) -> Key {
        let id = event.id_parts().unwrap_or_default();
        let tenant = event
            .part(EventPart::Tenant)
            .ok()
            .and_then(|tenant| identifier(tenant).ok());
        let key = match &id[..] {
            [only]
                if let Some((kind, number)) =
                    as_number(only).filter(|(kind, _)| self.is_salted(*kind)) =>
            {
                self.digest(kind.name(), tenant.as_deref(), [&number.to_be_bytes()[..]])
            }
            _ => receipt.key,
        };
        conflict_key(key, receipt.trimmed)
    }

    /// An id that is a number of some kind is added to a hash of its space instead of being hashed
    /// itself, so ids that grow with time stay adjacent in the index.
    fn key_and_space(&self, tenant: Option<&str>, id: &[Cow<str>]) -> (Key, Option<NonZeroI32>) {
        match id {
            [only] if let Some((kind, number)) = as_number(only) => {
                let space = if kind == IdKind::Uuid && tenant.is_none() {
                    self.uuids
                } else {
                    self.space(kind, tenant)
                };
                let can_be_forged = kind.reaches_every_key() && self.salt.is_none();
                (
                    space.plus(number),
                    NonZeroI32::new(space.short() as i32 | 1).filter(|_| can_be_forged),
                )
            }
            _ => (
                self.digest("text id", tenant, id.iter().map(|part| part.as_bytes())),
                None,
            ),
        }
    }

    fn is_salted(&self, kind: IdKind) -> bool {
        self.salt.is_some() && kind.reaches_every_key()
    }

    fn space(&self, kind: IdKind, tenant: Option<&str>) -> Key {
        let salt = self.salt.as_ref().filter(|_| self.is_salted(kind));
        self.digest(kind.name(), tenant, salt.map(|salt| &salt.as_bytes()[..]))
    }

    fn digest<'a>(
        &'a self,
        purpose: &str,
        tenant: Option<&'a str>,
        rest: impl IntoIterator<Item = &'a [u8]>,
    ) -> Key {
        let has_tenant: &[u8] = if tenant.is_some() { &[1] } else { &[0] };
        let mut parts: SmallVec<[&[u8]; 6]> = SmallVec::new();
        parts.extend([
            self.pipeline.as_bytes(),
            self.scope.as_bytes(),
            has_tenant,
            tenant.unwrap_or_default().as_bytes(),
        ]);
        parts.extend(rest);
        Key::digest(purpose, &parts)
    }
}

/// The ids that are numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IdKind {
    Uuid,
    Ulid,
    Integer,
}

impl IdKind {
    fn name(self) -> &'static str {
        match self {
            Self::Uuid => "uuid id",
            Self::Ulid => "ulid id",
            Self::Integer => "integer id",
        }
    }

    /// With 128 bits to choose, a producer that knows where its space starts can name any key.
    fn reaches_every_key(self) -> bool {
        self != Self::Integer
    }
}

pub fn position_key(stream: i64, offset: i64) -> Key {
    Key::digest("position", &[&stream.to_be_bytes()]).plus(offset as u128)
}

fn as_number(id: &str) -> Option<(IdKind, u128)> {
    const CROCKFORD: &[u8] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    if let Some(uuid) = parse_uuid(id) {
        return Some((IdKind::Uuid, uuid.as_u128()));
    }
    // "07" and "+7" are other ids than "7".
    if let Some(number) = id
        .parse::<u64>()
        .ok()
        .filter(|_| !id.starts_with(['0', '+']))
    {
        return Some((IdKind::Integer, number.into()));
    }
    let push_digit = |value: u128, digit| {
        value
            .checked_mul(32)?
            .checked_add(CROCKFORD.iter().position(|&known| known == digit)? as u128)
    };
    (id.len() == 26)
        .then(|| id.bytes().try_fold(0, push_digit))?
        .map(|ulid| (IdKind::Ulid, ulid))
}

impl Event<'_> {
    /// Empty when the position is the id: by choice, or because a tombstone has no body to hold one.
    pub(super) fn id_parts(&self) -> Result<SmallVec<[Cow<'_, str>; 2]>, Failure> {
        let mut parts = SmallVec::new();
        for field in &self.envelope.id {
            match self.read(field)? {
                Datum::Absent if self.is_tombstone() => return Ok(SmallVec::new()),
                datum @ (Datum::Absent | Datum::Null | Datum::Text("") | Datum::Bytes([])) => {
                    return Err(self.missing(EventPart::Id.name(), field, datum));
                }
                datum => parts.push(
                    identifier(datum).map_err(|why| unfit(EventPart::Id.name(), field, &why))?,
                ),
            }
        }
        Ok(parts)
    }

    /// Of the content as it is written, and with compared numbers trimmed. The hash of a whole body,
    /// an object or an array ignores trailing zeros by itself.
    fn content_hashes(&self) -> Result<(u64, u64), Failure> {
        if self.envelope.compare.is_empty() {
            // All that a tombstone says is its key.
            let of_key = || xxh3_64(self.record.key.as_deref().unwrap_or_default());
            let hash = self.body.map_or_else(of_key, |body| body.fingerprint());
            return Ok((hash, hash));
        }
        let mut as_written = Xxh3::new();
        let mut trimmed = Xxh3::new();
        for selector in &self.envelope.compare {
            let datum = self.select(selector)?;
            let hash = match datum {
                Datum::Absent => 0,
                Datum::Array(json) | Datum::Object(json) => json.fingerprint(),
                Datum::Bytes(bytes) => xxh3_64(bytes),
                datum => identifier(datum).map_or(1, |text| xxh3_64(text.as_bytes())),
            };
            let trimmed_hash = match datum {
                Datum::Number(digits) => xxh3_64(without_trailing_zeros(digits).as_bytes()),
                _ => hash,
            };
            as_written.update(&hash.to_le_bytes());
            trimmed.update(&trimmed_hash.to_le_bytes());
        }
        Ok((as_written.digest(), trimmed.digest()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::json::Tape;

    fn key(tenant: Option<&str>, id: &[&str]) -> Key {
        let identifier = Identifier::within("payroll", "leave", 0, None);
        identifier.key(
            tenant,
            &id.iter().map(|&part| part.into()).collect::<Vec<_>>(),
        )
    }

    /// Databases hold these. If this fails, change the code back and not the values.
    #[test]
    fn the_encoding_is_pinned() {
        let keys = [
            key(None, &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
            key(Some("acme"), &["9007199254740993"]),
            key(None, &["01ARZ3NDEKTSV4RRFFQ69G5FAV"]),
            key(Some(""), &["order", "7"]),
            position_key(7, 42),
            conflict_key(key(None, &["x"]), Fingerprint(1)),
        ];
        assert_eq!(
            keys.map(|key| Uuid::from(key).to_string()),
            [
                "b6291b24-aca4-974c-6a2f-4fe9adf96177",
                "5f853763-bb4a-cd36-dddb-ed6093ca8f50",
                "a406b30e-d038-2739-11f9-56c790f048f5",
                "2363cce4-9c74-8565-bce8-a9642c3db940",
                "51f5b2bf-5d53-27fb-eaec-6f21b6c51e62",
                "3ba4044d-1492-50b7-fbee-376ee2b3aa8b"
            ]
        );
        let body = br#"{"a":[1.50,true,null],"b":"x","c":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}"#;
        assert_eq!(
            Tape::default().read(body, 8, "body").unwrap().fingerprint(),
            13423744454209637
        );
    }

    #[test]
    fn a_salt_moves_only_the_ids_that_could_be_aimed() {
        let salted = Identifier::within("payroll", "leave", 0, Some(Uuid::from_u128(1)));
        for (id, moves) in [
            ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", true),
            ("01ARZ3NDEKTSV4RRFFQ69G5FAV", true),
            ("7", false),
            ("order-7", false),
        ] {
            for tenant in [None, Some("acme")] {
                assert_eq!(
                    salted.key(tenant, &[id.into()]) != key(tenant, &[id]),
                    moves,
                    "{id}"
                );
            }
        }
    }

    #[test]
    fn ids_that_grow_stay_adjacent() {
        for [first, next] in [
            [
                "0190163d-8694-739b-aea5-966c26f8ad91",
                "0190163D-8694-739B-AEA5-966C26F8AD92",
            ],
            ["999", "1000"],
            ["01ARZ3NDEKTSV4RRFFQ69G5FAZ", "01ARZ3NDEKTSV4RRFFQ69G5FB0"],
        ] {
            assert_eq!(key(None, &[first]).plus(1), key(None, &[next]));
        }
    }
}
