//! The receipt's key and fingerprint. Postgres stores both, so their encoding must never change:
//! a new one would reopen every duplicate.

use std::borrow::Cow;

use smallvec::SmallVec;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Event, unfit};
use crate::config::{EventPart, Source};
use crate::key::Key;
use crate::outcome::Failure;
use crate::value::{Datum, identifier, parse_uuid};

const UUID_ID: &str = "uuid id";
const CONTENT_BITS: u32 = 40;

/// 24 bits that name the source and its `compare`, then 40 bits of the content's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub key: Key,
    pub fingerprint: Fingerprint,
}

/// Makes the receipts of one source.
pub struct Identifier {
    pipeline: String,
    scope: String,
    source_bits: u64,
    /// The space of UUID ids without a tenant, which need not be hashed for each event.
    uuids: Key,
}

impl Fingerprint {
    /// Two sources spell one event differently, so only a source's own contents can conflict.
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other && self.0 >> CONTENT_BITS == other.0 >> CONTENT_BITS
    }
}

impl Receipt {
    /// The receipt of a conflict that is applied: keyed by the id and the content.
    pub fn of_conflict(self) -> Self {
        Self { key: Key::digest("conflict", &[&self.key.to_bytes(), &self.fingerprint.0.to_be_bytes()]), ..self }
    }
}

impl Identifier {
    pub fn new(pipeline: &str, source: &Source) -> Self {
        let compared: Vec<String> = source.event.compare.iter().map(ToString::to_string).collect();
        let hash = xxh3_64(format!("{} {}", source.name, compared.join(" ")).as_bytes());
        // Zero is left for receipts that came from no source.
        let source_bits = (hash >> CONTENT_BITS).max(1) << CONTENT_BITS;
        Self::within(pipeline, &source.event.scope, source_bits)
    }

    fn within(pipeline: &str, scope: &str, source_bits: u64) -> Self {
        let uuids = Key::digest(UUID_ID, &[pipeline.as_bytes(), scope.as_bytes(), &[0], &[]]);
        Self { pipeline: pipeline.to_owned(), scope: scope.to_owned(), source_bits, uuids }
    }

    pub fn receipt(&self, event: &Event) -> Result<Receipt, Failure> {
        let (id, tenant) = (event.id_parts()?, event.part(EventPart::Tenant)?);
        let key = match identifier(tenant) {
            _ if id.is_empty() => position_key(event.record.origin.stream.id, event.record.origin.offset),
            tenant => self.key(tenant.ok().as_deref(), &id),
        };
        let content = event.content_hash()? & ((1 << CONTENT_BITS) - 1);
        Ok(Receipt { key, fingerprint: Fingerprint((self.source_bits | content) as i64) })
    }

    /// An id that is a number of some kind is added to a hash of its place instead of being hashed
    /// itself, so ids that grow with time stay adjacent in the index.
    pub fn key(&self, tenant: Option<&str>, id: &[Cow<str>]) -> Key {
        let has_tenant = [u8::from(tenant.is_some())];
        let mut parts: SmallVec<[&[u8]; 6]> = SmallVec::new();
        parts.extend([
            self.pipeline.as_bytes(),
            self.scope.as_bytes(),
            &has_tenant,
            tenant.unwrap_or_default().as_bytes(),
        ]);
        match id {
            [only] if let Some((kind, number)) = as_number(only) => {
                if kind == UUID_ID && tenant.is_none() { self.uuids } else { Key::digest(kind, &parts) }.plus(number)
            }
            _ => {
                parts.extend(id.iter().map(|part| part.as_bytes()));
                Key::digest("text id", &parts)
            }
        }
    }
}

pub fn position_key(stream: i64, offset: i64) -> Key {
    Key::digest("position", &[&stream.to_be_bytes()]).plus(offset as u128)
}

fn as_number(id: &str) -> Option<(&'static str, u128)> {
    const CROCKFORD: &[u8] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    if let Some(uuid) = parse_uuid(id) {
        return Some((UUID_ID, uuid.as_u128()));
    }
    // "07" and "+7" are other ids than "7".
    if let Some(number) = id.parse::<u64>().ok().filter(|_| !id.starts_with(['0', '+'])) {
        return Some(("integer id", number.into()));
    }
    let push_digit = |value: u128, digit| {
        value.checked_mul(32)?.checked_add(CROCKFORD.iter().position(|&known| known == digit)? as u128)
    };
    (id.len() == 26).then(|| id.bytes().try_fold(0, push_digit))?.map(|ulid| ("ulid id", ulid))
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
                datum => parts.push(identifier(datum).map_err(|why| unfit(EventPart::Id.name(), field, &why))?),
            }
        }
        Ok(parts)
    }

    fn content_hash(&self) -> Result<u64, Failure> {
        if self.envelope.compare.is_empty() {
            // All that a tombstone says is its key.
            return Ok(self
                .body
                .map_or_else(|| xxh3_64(self.record.key.as_deref().unwrap_or_default()), |body| body.fingerprint()));
        }
        let mut hasher = Xxh3::new();
        for selector in &self.envelope.compare {
            let hash = match self.select(selector)? {
                Datum::Absent => 0,
                Datum::Array(json) | Datum::Object(json) => json.fingerprint(),
                Datum::Bytes(bytes) => xxh3_64(bytes),
                datum => identifier(datum).map_or(1, |text| xxh3_64(text.as_bytes())),
            };
            hasher.update(&hash.to_le_bytes());
        }
        Ok(hasher.digest())
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::json::Tape;

    fn key(tenant: Option<&str>, id: &[&str]) -> Key {
        let identifier = Identifier::within("payroll", "leave", 0);
        identifier.key(tenant, &id.iter().map(|&part| part.into()).collect::<Vec<_>>())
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
            Receipt { key: key(None, &["x"]), fingerprint: Fingerprint(1) }.of_conflict().key,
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
        assert_eq!(Tape::default().read(body, 8, "body").unwrap().fingerprint(), 13423744454209637);
    }

    #[test]
    fn ids_that_grow_stay_adjacent() {
        for [first, next] in [
            ["0190163d-8694-739b-aea5-966c26f8ad91", "0190163D-8694-739B-AEA5-966C26F8AD92"],
            ["999", "1000"],
            ["01ARZ3NDEKTSV4RRFFQ69G5FAZ", "01ARZ3NDEKTSV4RRFFQ69G5FB0"],
        ] {
            assert_eq!(key(None, &[first]).plus(1), key(None, &[next]));
        }
    }
}
