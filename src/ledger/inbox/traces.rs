//! What the inbox says of records that a job reads again.

use std::ops::Range;

use super::claims::Retained;
use super::records::{LATER, RETAINED, retained};
use crate::config::Pipeline;
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::model::record::StoredOffset;
use crate::pg::Db;

/// A row at some offset.
pub struct Trace {
    /// Its record has a body only if the row is resolved.
    pub row: Retained,
    pub is_resolved: bool,
    /// Whether a person has corrected, discarded or erased it.
    pub is_changed: bool,
}

/// The rows at these offsets, each range with its stream.
pub async fn traces(
    db: Db<'_>,
    pipeline: &Pipeline,
    spans: &[(i64, Range<i64>)],
) -> Result<Vec<Trace>, Pause> {
    let columns = RETAINED.replace(
        "payload",
        "CASE state WHEN 'resolved' THEN payload END AS payload",
    );
    let sql = format!(
        r#"SELECT {columns}, {LATER}, changed_by IS NOT NULL AS is_changed
           FROM unnest($1, $2, $3) AS span (of_stream, low, high), LATERAL (
               SELECT * FROM {}.inbox WHERE stream = of_stream AND "offset" >= low AND "offset" < high AND detached <= 0 OFFSET 0
           ) AS i"#,
        db.schema
    );
    let of_elements = |(stream, span): &(i64, Range<i64>)| {
        let [first, end] =
            [span.start, span.end].map(|offset| StoredOffset::new(offset, Some(0)).0);
        (*stream, end + 1..first + 1)
    };
    let splits = pipeline.sources.iter().any(|source| source.split.is_some());
    let of_elements = spans.iter().filter(|_| splits).map(of_elements);
    let spans: Vec<_> = spans.iter().cloned().chain(of_elements).collect();
    let streams: Vec<i64> = spans.iter().map(|(stream, _)| *stream).collect();
    let lows: Vec<i64> = spans.iter().map(|(_, span)| span.start).collect();
    let highs: Vec<i64> = spans.iter().map(|(_, span)| span.end).collect();
    let mut traces = Vec::new();
    for row in db.query(&sql, &[&streams, &lows, &highs]).await? {
        let is_resolved = row.try_get::<_, &str>("state")? == InboxState::Resolved.name();
        let is_changed = row.try_get("is_changed")?;
        traces.extend(retained(&row, pipeline)?.map(|row| Trace {
            row,
            is_resolved,
            is_changed,
        }));
    }
    Ok(traces)
}
