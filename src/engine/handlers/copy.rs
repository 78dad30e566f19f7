//! Sends rows by COPY, in its text format.

use bytes::{BufMut, BytesMut};
use futures_util::SinkExt;
use tokio_postgres::Error;

use crate::pg::Db;
use crate::plan::statement::Statement;
use crate::plan::waves::Job;

pub async fn send(db: Db<'_>, statement: &Statement, jobs: &[Job<'_>]) -> Result<(), Error> {
    let mut text = BytesMut::new();
    for job in jobs {
        for (place, &value) in statement.values.iter().enumerate() {
            if place > 0 {
                text.put_u8(b'\t');
            }
            push_cell(job.cell(value), &mut text);
        }
        text.put_u8(b'\n');
    }
    let mut sink = std::pin::pin!(db.client.copy_in(&statement.sql).await?);
    sink.send(text.freeze()).await?;
    sink.finish().await?;
    Ok(())
}

fn push_cell(cell: Option<&str>, text: &mut BytesMut) {
    let Some(cell) = cell else {
        return text.put_slice(b"\\N");
    };
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    let mut rest = cell.as_bytes();
    while let Some(place) = rest.iter().position(is_special) {
        text.put_slice(&rest[..place]);
        text.put_slice(match rest[place] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\\\",
        });
        rest = &rest[place + 1..];
    }
    text.put_slice(rest);
}
