//! Transactions whose statements take as long as a table is large.

use super::{Db, Store};
use crate::model::pause::Pause;

impl Store {
    /// As `transact_or`, with no deadline. It may also rest for a minute, while other connections work.
    pub async fn transact_at_length<T, E: From<Pause>>(
        &self,
        work: impl AsyncFnOnce(Db<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut connection = self.connect().await?;
        let transaction = connection.begin().await?;
        let db = transaction.db();
        let settings = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '60s'";
        db.client
            .batch_execute(settings)
            .await
            .map_err(Pause::from)?;
        let output = work(db).await?;
        transaction.commit().await.map_err(Pause::from)?;
        connection.release();
        Ok(output)
    }
}
