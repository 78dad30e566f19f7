//! A record's headers as the column `headers` holds them: for each its name, then its value, each
//! behind a 4-byte length. A length of -1 is a null value.

use bytes::{Buf, BufMut};

use crate::model::record::Header;

pub fn pack_headers(headers: &[Header]) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in headers
        .iter()
        .flat_map(|header| [Some(&header.name), header.value.as_ref()])
    {
        packed.put_i32(part.map_or(-1, |bytes| bytes.len() as i32));
        packed.extend(part.into_iter().flatten());
    }
    packed
}

pub fn unpack_headers(mut packed: &[u8]) -> Vec<Header> {
    let mut part = || {
        let Ok(length) = usize::try_from(packed.try_get_i32().ok()?) else {
            return Some(None);
        };
        Some(Some(packed.split_off(..length)?.to_vec()))
    };
    std::iter::from_fn(|| {
        Some(Header {
            name: part()??,
            value: part()?,
        })
    })
    .collect()
}
