//! A ledger that exists only within a sandbox, under a name of its own, beside any real one.

use super::migrate;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::privileges::require_create;
use crate::pg::{Db, Store, quote};

/// The ledger's locks derive from its schema's name, so no one else takes those of this one.
pub fn new_schema_name() -> String {
    format!("counterfoil_test_{:016x}", fastrand::u64(..))
}

/// Returns the names of its tables and views.
pub async fn create(sandbox: &Store) -> Result<Vec<String>, Pause> {
    sandbox
        .transact(async |db| require_create(db, "the schema that holds the ledger of a test").await)
        .await?;
    migrate::migrate(sandbox).await?;
    let relations = async |db: Db<'_>| {
        let sql = "SELECT ARRAY(SELECT relname::text FROM pg_class WHERE relnamespace = $1::regnamespace AND relkind IN ('r', 'v'))";
        Ok(db.query_one(sql, &[&db.schema]).await?.try_get(0)?)
    };
    sandbox.transact(relations).await
}

/// Makes the function `emit` of the schema `real` write to this ledger, for this transaction alone.
///
/// That keeps others from changing the function meanwhile, so it is left alone if nothing can call
/// it. `is_called` says whether the handlers or the cases may; the database's functions are searched.
pub async fn divert_emit(sandbox: &Store, real: &str, is_called: bool) -> Result<(), Pause> {
    let real = quote(real);
    let emit = sandbox
        .transact(async |db| Emit::find(db, &real).await)
        .await?;
    if !(emit.has_callers || is_called && emit.may_call) {
        return Ok(());
    }
    if !emit.may_change {
        return Err(refusal(
            format!(
                "the cases may call {real}.emit(), which would reach the real ledger, and this role may not divert it"
            ),
            "test as the ledger's owner, or in a database that has no ledger".into(),
        ));
    }
    let destinations = match emit.signature {
        Some(_) => real_destinations(sandbox, &real).await?,
        None => "[]".to_owned(),
    };
    let divert = async |db: Db<'_>| {
        let scratch = db.schema;
        let sql = match &emit.signature {
            // It runs as its owner, who may be another role.
            Some(signature) => format!(
                "ALTER FUNCTION {signature} SET search_path = {scratch}, pg_temp;
                 GRANT USAGE ON SCHEMA {scratch} TO PUBLIC;
                 GRANT ALL ON {scratch}.destination, {scratch}.message, {scratch}.unsent TO PUBLIC"
            ),
            None => format!(
                "CREATE SCHEMA IF NOT EXISTS {real}; ALTER FUNCTION {scratch}.emit SET SCHEMA {real}"
            ),
        };
        db.client.batch_execute(&sql).await?;
        let copy = format!(
            "INSERT INTO {scratch}.destination (id, pipeline, name)
             SELECT * FROM json_to_recordset($1::json) AS d (id bigint, pipeline text, name text)"
        );
        db.execute(&copy, &[&destinations]).await?;
        Ok(())
    };
    sandbox.transact(divert).await
}

/// What the catalog says of the real ledger's `emit`.
struct Emit {
    /// `None` if there is none yet.
    signature: Option<String>,
    may_call: bool,
    may_change: bool,
    /// Whether a function or a rule names it.
    has_callers: bool,
}

impl Emit {
    async fn find(db: Db<'_>, real: &str) -> Result<Self, Pause> {
        let sql = r"SELECT emit.oid::regprocedure::text,
                           has_function_privilege(emit.oid, 'EXECUTE') IS NOT FALSE,
                           pg_has_role(emit.proowner, 'USAGE') IS NOT FALSE,
                           EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = emit.oid)
                           OR EXISTS (SELECT FROM pg_proc WHERE prosrc ~* '\memit\W?\s*\(')
                    FROM (SELECT) AS one LEFT JOIN pg_proc emit
                      ON proname = 'emit' AND pronamespace = to_regnamespace($1) AND proargnames[1] = 'destination'";
        let row = db.query_one(sql, &[&real]).await?;
        Ok(Self {
            signature: row.try_get(0)?,
            may_call: row.try_get(1)?,
            may_change: row.try_get(2)?,
            has_callers: row.try_get(3)?,
        })
    }
}

/// Those of the other pipelines, as JSON: a trigger may emit to any of them.
async fn real_destinations(sandbox: &Store, real: &str) -> Result<String, Pause> {
    let mut connection = sandbox.connect().await?;
    // It rolls back, so that no lock on the real ledger stays.
    let transaction = connection.begin().await?;
    let db = transaction.db();
    let sql = format!(
        "SELECT coalesce(json_agg(d), '[]')::text FROM {real}.destination d WHERE pipeline <> $1 AND NOT is_retired"
    );
    Ok(db.query_one(&sql, &[&db.pipeline]).await?.try_get(0)?)
}

fn refusal(cause: String, fix: String) -> Pause {
    Pause {
        fix: Some(fix),
        ..Pause::new(PauseReason::DatabaseAccess, cause)
    }
}

/// A query for `columns` of the events that have failed. `schema` is not quoted, here and below.
pub fn failures_query(schema: &str, columns: &str) -> String {
    let schema = quote(schema);
    format!("SELECT {columns} FROM {schema}.inbox WHERE state IN ('waiting', 'dead')")
}

pub fn held_query(schema: &str, columns: &str) -> String {
    let schema = quote(schema);
    format!("SELECT {columns} FROM {schema}.inbox WHERE state = 'held'")
}

/// `columns` are among `config::cases::MESSAGE_PARTS`.
pub fn messages_query(schema: &str, columns: &str) -> String {
    let schema = quote(schema);
    format!(
        "SELECT {columns} FROM (
             SELECT d.name AS destination, type, key, tenant, headers, body::jsonb
             FROM {schema}.message m JOIN {schema}.destination d ON d.id = m.destination
         ) AS messages"
    )
}
