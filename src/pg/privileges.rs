//! Finds the GRANT that Postgres's refusal asks for. The refusal has no field for its object, but in
//! any language its message ends in the object's name.

use tokio_postgres::error::SqlState;

use super::catalog::Table;
use super::{Db, quote};
use crate::model::pause::{Pause, PauseReason};

/// A table that a refusal may be about.
pub struct Candidate<'a> {
    pub schema: &'a str,
    pub name: &'a str,
    /// Whether its name alone finds it.
    pub is_visible: bool,
}

/// What to run, if the catalog shows it. `needs` gives the privileges that handlers need on a table.
pub async fn fix_for(
    db: Db<'_>,
    refusal: &Pause,
    needs: impl Fn(&Candidate) -> Vec<&'static str>,
) -> Result<Option<String>, Pause> {
    let is_named = |column: &str| format!("strpos($1, ' ' || {column} || ' (SQLSTATE') > 0");
    let role: String = db
        .query_one("SELECT quote_ident(current_user)", &[])
        .await?
        .try_get(0)?;
    let ledger = db.schema;
    let use_ledger = format!(
        "run GRANT USAGE ON SCHEMA {ledger} TO {role}; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {ledger} TO {role}; \
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {ledger} TO {role}"
    );
    let make_ledger = |grant: String| {
        format!(
            "run GRANT {grant} TO {role}, or have a DBA make the ledger with `counterfoil migrate FILE --print`"
        )
    };

    let tables = format!(
        "SELECT nspname::text, relname::text, pg_table_is_visible(c.oid), format('%I.%I', nspname, relname),
                ARRAY(SELECT p FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) p WHERE NOT has_table_privilege(c.oid, p))
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND {} ORDER BY 3 DESC, 1",
        is_named("relname")
    );
    for row in db.query(&tables, &[&refusal.cause]).await? {
        let table = Candidate {
            schema: row.try_get(0)?,
            name: row.try_get(1)?,
            is_visible: row.try_get(2)?,
        };
        let quoted: &str = row.try_get(3)?;
        let lacking: Vec<&str> = row.try_get(4)?;
        let needed = needs(&table);
        if needed.is_empty() && !lacking.is_empty() && quote(table.schema) == ledger {
            return Ok(Some(use_ledger));
        }
        let missing: Vec<&str> = lacking
            .into_iter()
            .filter(|privilege| needed.contains(privilege))
            .collect();
        if !missing.is_empty() {
            return Ok(Some(format!(
                "run GRANT {} ON {quoted} TO {role}",
                missing.join(", ")
            )));
        }
    }

    let schemas = format!(
        "SELECT nspname::text, has_schema_privilege(n.oid, 'USAGE'), has_schema_privilege(n.oid, 'CREATE'),
                EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'migration')
         FROM pg_namespace n WHERE {}",
        is_named("nspname")
    );
    for row in db.query(&schemas, &[&refusal.cause]).await? {
        let schema = quote(row.try_get(0)?);
        let may_use = row.try_get::<_, bool>(1)?;
        let may_create = row.try_get::<_, bool>(2)?;
        let has_migrations = row.try_get::<_, bool>(3)?;
        let is_ledger = schema == ledger;
        if is_ledger && !has_migrations && !(may_use && may_create) {
            let grant = format!("USAGE, CREATE ON SCHEMA {schema}");
            return Ok(Some(make_ledger(grant)));
        }
        if may_use {
            continue;
        }
        if is_ledger {
            return Ok(Some(use_ledger));
        }
        return Ok(Some(format!(
            "run GRANT USAGE ON SCHEMA {schema} TO {role}"
        )));
    }

    let database = format!(
        "SELECT quote_ident(name) FROM current_database() name WHERE {} AND NOT has_database_privilege(name, 'CREATE')",
        is_named("name")
    );
    let Some(row) = db.query(&database, &[&refusal.cause]).await?.pop() else {
        return Ok(None);
    };
    Ok(Some(make_ledger(format!(
        "CREATE ON DATABASE {}",
        row.try_get::<_, &str>(0)?
    ))))
}

/// Fails if a column that is not `fed` takes its default from a sequence that is closed to the role.
/// Postgres itself would only say so on the first insert.
pub async fn require_sequences(db: Db<'_>, table: &Table, fed: Vec<&str>) -> Result<(), Pause> {
    if !table
        .columns
        .iter()
        .filter_map(|column| column.default.as_ref())
        .any(|default| default.contains("nextval("))
    {
        return Ok(());
    }
    let sql = "SELECT string_agg(DISTINCT format('%s.%I', s.relnamespace::regnamespace, s.relname), ', '), quote_ident(current_user)
               FROM pg_attrdef d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
               JOIN pg_depend p ON (p.classid, p.objid, p.refclassid) = ('pg_attrdef'::regclass, d.oid, 'pg_class'::regclass)
               JOIN pg_class s ON s.oid = p.refobjid
               WHERE d.adrelid = to_regclass($1) AND a.attname::text <> ALL ($2)
                 AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END";
    let row = db.query_one(sql, &[&table.name, &fed]).await?;
    let role: &str = row.try_get(1)?;
    let Some(closed) = row.try_get::<_, Option<&str>>(0)? else {
        return Ok(());
    };
    Err(Pause {
        sqlstate: Some(SqlState::INSUFFICIENT_PRIVILEGE.code().to_owned()),
        fix: Some(format!("run GRANT USAGE ON SEQUENCE {closed} TO {role}")),
        ..Pause::new(
            PauseReason::DatabaseAccess,
            format!(
                "a new row of {} needs {closed}, which the role may not use",
                table.name
            ),
        )
    })
}

/// Fails unless this role may create schemas. `schemas` says which.
pub async fn require_create(db: Db<'_>, schemas: &str) -> Result<(), Pause> {
    let sql = "SELECT format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
               WHERE NOT has_database_privilege(current_database(), 'CREATE')";
    let Some(row) = db.query(sql, &[]).await?.pop() else {
        return Ok(());
    };
    let grant: &str = row.try_get(0)?;
    let cause = format!("this role may not create {schemas}");
    Err(Pause {
        fix: Some(format!("run `{grant}`, or use another role")),
        ..Pause::new(PauseReason::DatabaseAccess, cause)
    })
}
