//! Asks Postgres which tables a user's statement touches.
//!
//! Preparing a statement locks each of them. Its plan would not do: with parameters that are NULL,
//! the planner leaves tables out.

use tokio_postgres::types::Type;

use super::catalog::{self, Table};
use super::{Db, routines};
use crate::model::pause::Pause;

#[derive(Debug, Default, PartialEq)]
pub struct Reach {
    pub tables: Vec<Reached>,
    /// Why it may touch any other table too.
    pub beyond: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Reached {
    pub table: Table,
    pub is_written: bool,
    /// Whether the statement updates or deletes rows that it must find first.
    pub is_searched: bool,
}

impl Reach {
    /// `sql` takes `parameters` texts. Needs `begin_probing`, and frees the locks taken since.
    pub async fn add(&mut self, db: Db<'_>, sql: &str, parameters: usize) -> Result<(), Pause> {
        db.undo_probes().await?;
        let prepared = db
            .client
            .prepare_typed(sql, &vec![Type::TEXT; parameters])
            .await;
        if db.tolerate(prepared).await?.is_err() {
            self.beyond = Some("Postgres cannot say what it touches".into());
            return Ok(());
        }
        let locked = "SELECT relation, bool_or(mode <> 'AccessShareLock') FROM pg_locks JOIN pg_class c ON c.oid = relation
                      WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p', 'v', 'm', 'f')
                        AND relnamespace NOT IN ('pg_catalog'::regnamespace, coalesce(to_regnamespace($1), 0))
                      GROUP BY 1 ORDER BY 1";
        let searches = searches(&routines::words(sql));
        for row in db.query(locked, &[&db.schema]).await? {
            let table = catalog::describe(db, row.try_get(0)?).await?;
            let is_written: bool = row.try_get(1)?;
            if !table.is_plain || table.has_row_security {
                self.beyond = Some(format!("{} can hide what else it reads", table.name));
            }
            self.tables.push(Reached {
                table,
                is_written,
                is_searched: is_written && searches,
            });
        }
        if let Some(function) = routines::opaque_function(db, sql).await? {
            self.beyond = Some(format!("the function {function} may touch any table"));
        }
        Ok(())
    }
}

fn searches(words: &[String]) -> bool {
    words
        .iter()
        .enumerate()
        .any(|(place, word)| match word.as_str() {
            "delete" | "merge" => true,
            // Not ON CONFLICT DO UPDATE, and not a locking clause.
            "update" => place == 0 || !["do", "for", "key"].contains(&words[place - 1].as_str()),
            _ => false,
        })
}
