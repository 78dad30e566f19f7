//! One transaction that is never committed, in which savepoints pass for transactions.

use super::pool::Session;
use super::{Db, catalog};
use crate::model::pause::Pause;

/// Savepoints of one name nest, and a statement means the innermost.
pub const BEGIN: &str = "SAVEPOINT sandbox";
pub const ROLLBACK: &str = "ROLLBACK TO sandbox; RELEASE sandbox";

/// Dropping it closes the session, and Postgres then rolls everything back.
pub struct Sandbox {
    pub session: Session,
    /// By which a watchdog finds the transaction.
    pub tag: u32,
    /// What stands for COMMIT.
    pub commit: String,
}

impl Sandbox {
    /// A commit checks deferred constraints, and ends each `SET LOCAL`. Releasing a savepoint does
    /// neither. `settings` is the statement with which a transaction starts.
    pub async fn commit_statements(db: Db<'_>, settings: &str) -> Result<String, Pause> {
        let check = catalog::deferred_check(db).await?;
        // With none deferred as declared, a function may still defer one.
        let check = check.as_deref().unwrap_or("SET CONSTRAINTS ALL IMMEDIATE");
        Ok(format!("{check}; RESET ALL; {settings}; RELEASE sandbox"))
    }
}
