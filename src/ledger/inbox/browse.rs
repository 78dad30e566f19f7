//! Reads the inbox from its newest row back, a stretch at a time, so that no filter makes a page slow.

use super::filter::Filter;
use super::rows::{LISTED, Listed, listed};
use crate::model::pause::Pause;
use crate::pg::Db;

/// How many rows one call looks at.
const STRETCH: i64 = 10_000;

impl Filter {
    /// Up to `most` rows with an id up to `last`, newest first. Also returns the id to go on from,
    /// unless there are no more.
    pub async fn browse(
        &self,
        db: Db<'_>,
        last: i64,
        most: usize,
    ) -> Result<(Vec<Listed>, Option<i64>), Pause> {
        let sql = format!(
            "SELECT id FROM {}.inbox WHERE id <= $1 ORDER BY id DESC OFFSET {STRETCH} LIMIT 1",
            db.schema
        );
        let beyond = db.query(&sql, &[&last]).await?.pop();
        let beyond: Option<i64> = beyond.map(|row| row.try_get(0)).transpose()?;
        // The fence keeps Postgres from reading all the rows of a state instead.
        let sql = format!(
            "SELECT {LISTED}, entity_name, sequence, event_time
             FROM (SELECT * FROM INBOX WHERE id > $15[1] AND id <= $15[2] ORDER BY id DESC OFFSET 0) AS inbox
             WHERE MATCHES ORDER BY id DESC LIMIT {}",
            most + 1
        );
        let rows = self
            .query(db, &sql, &vec![beyond.unwrap_or(0), last])
            .await?;
        let mut rows: Vec<Listed> = rows.iter().map(listed).collect::<Result<_, _>>()?;
        let next = rows.get(most).map(|row| row.id).or(beyond);
        rows.truncate(most);
        Ok((rows, next))
    }
}
