//! Produces one record batch that is larger than any client would make.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::topic::Topic;

const PRODUCE: i16 = 0;
/// The first version that may carry zstd.
const VERSION: i16 = 7;
const ZSTD: i16 = 4;

/// Each record is a body and a number of empty headers.
pub fn send<B: AsRef<[u8]>>(
    topic: &Topic,
    partition: i32,
    is_compressed: bool,
    records: impl IntoIterator<Item = (B, usize)>,
) {
    let batch = batch(is_compressed, records);
    let request = [
        &PRODUCE.to_be_bytes()[..],
        &VERSION.to_be_bytes(),
        &0i32.to_be_bytes(),
        // No client id, no transaction, and every replica's acknowledgement.
        &[0xff; 6],
        &60_000i32.to_be_bytes(),
        &1i32.to_be_bytes(),
        &(topic.name.len() as i16).to_be_bytes(),
        topic.name.as_bytes(),
        &1i32.to_be_bytes(),
        &partition.to_be_bytes(),
        &sized(&batch),
    ];
    let mut broker = TcpStream::connect(&topic.brokers).unwrap();
    broker.write_all(&sized(&request.concat())).unwrap();
    // Up to the partition's error code.
    let mut answer = vec![0; 24 + topic.name.len()];
    broker.read_exact(&mut answer).unwrap();
    assert_eq!(
        answer.last_chunk(),
        Some(&[0, 0]),
        "the broker refused the batch"
    );
}

fn batch<B: AsRef<[u8]>>(
    is_compressed: bool,
    records: impl IntoIterator<Item = (B, usize)>,
) -> Vec<u8> {
    let mut encoded = Vec::new();
    let mut count = 0i32;
    for (body, headers) in records {
        // No attributes, and the batch's timestamp.
        let mut record = vec![0, 0];
        put_varint(&mut record, count.into());
        put_varint(&mut record, -1);
        put_varint(&mut record, body.as_ref().len() as i64);
        record.extend_from_slice(body.as_ref());
        put_varint(&mut record, headers as i64);
        record.resize(record.len() + 2 * headers, 0);
        put_varint(&mut encoded, record.len() as i64);
        encoded.append(&mut record);
        count += 1;
    }
    let (attributes, encoded) = if is_compressed {
        (ZSTD, zstd::encode_all(&encoded[..], 1).unwrap())
    } else {
        (0, encoded)
    };
    let now = jiff::Timestamp::now().as_millisecond().to_be_bytes();
    // The producer's id, epoch and sequence are all -1.
    let checked = [
        &attributes.to_be_bytes()[..],
        &(count - 1).to_be_bytes(),
        &now,
        &now,
        &[0xff; 14],
        &count.to_be_bytes(),
        &encoded,
    ];
    let checked = checked.concat();
    let after_length = [
        &(-1i32).to_be_bytes()[..],
        &[2],
        &crc32c(&checked).to_be_bytes(),
        &checked,
    ]
    .concat();
    [&0i64.to_be_bytes()[..], &sized(&after_length)].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes()[..], bytes].concat()
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn crc32c(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    let table: Vec<u32> = (0..256).map(|byte| (0..8).fold(byte, step)).collect();
    !bytes.iter().fold(!0, |crc: u32, &byte| {
        (crc >> 8) ^ table[usize::from(crc as u8 ^ byte)]
    })
}
