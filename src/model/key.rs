//! The 16-byte keys of the ledger's tables.

use uuid::Uuid;

/// A hash of everything that names a receipt, a business key or a guard. One fixed-width column
/// keeps the indexes small, whatever the length of the user's ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Aligning it to 16 bytes would pad every event in memory.
#[repr(Rust, packed(8))]
pub struct Key(u128);

impl Key {
    /// Version 1 of the encoding: BLAKE3 over the version, the purpose and each part, every one
    /// behind its length so that no two lists of parts hash alike.
    pub fn digest(purpose: &str, parts: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&[1]);
        for part in std::iter::once(&purpose.as_bytes()).chain(parts) {
            hasher
                .update(&(part.len() as u32).to_be_bytes())
                .update(part);
        }
        let hash = hasher.finalize();
        Self(u128::from_be_bytes(std::array::from_fn(|index| {
            hash.as_bytes()[index]
        })))
    }

    /// The key at `distance` from this one.
    pub fn plus(self, distance: u128) -> Self {
        Self(self.0.wrapping_add(distance))
    }

    /// This key within a space of keys.
    pub fn within(self, space: Self) -> Self {
        space.plus(self.0)
    }

    /// An id for a row of a small table. Unlike a sequence's, it means the same after a restore.
    pub fn short(self) -> i64 {
        (self.0 >> 65) as i64
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

impl From<Key> for Uuid {
    fn from(key: Key) -> Self {
        Self::from_u128(key.0)
    }
}

impl From<Uuid> for Key {
    fn from(uuid: Uuid) -> Self {
        Self(uuid.as_u128())
    }
}
