//! Asks Postgres which tables a user's statement writes. It cannot see into functions and triggers.

use serde_json::Value;
use tokio_postgres::types::{FromSql, Type};

use super::catalog::{self, Table};
use super::{Db, Param, quote};
use crate::model::pause::Pause;

pub struct Target {
    pub table: Table,
    /// Whether the statement updates or deletes rows that it must find first.
    pub seeks_rows: bool,
}

struct Explained(Value);

impl FromSql<'_> for Explained {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(serde_json::from_slice(raw)?))
    }

    fn accepts(of_type: &Type) -> bool {
        *of_type == Type::JSON
    }
}

/// `sql` takes `parameters` texts. Empty for a statement that has no plan, such as CALL.
pub async fn of(db: Db<'_>, sql: &str, parameters: usize) -> Result<Vec<Target>, Pause> {
    db.begin_probing().await?;
    let nulls = vec![&None::<&str> as &dyn Param; parameters];
    let explained = db
        .query_one(&format!("EXPLAIN (FORMAT JSON, VERBOSE) {sql}"), &nulls)
        .await;
    let Some(Explained(plans)) = db
        .tolerate(explained)
        .await?
        .ok()
        .and_then(|row| row.try_get(0).ok())
    else {
        return Ok(Vec::new());
    };
    let mut nodes: Vec<&Value> = plans
        .as_array()
        .into_iter()
        .flatten()
        .map(|plan| &plan["Plan"])
        .collect();
    let mut targets = Vec::new();
    while let Some(node) = nodes.pop() {
        nodes.extend(node["Plans"].as_array().into_iter().flatten());
        let name = node["Schema"].as_str().zip(node["Relation Name"].as_str());
        let Some((schema, name)) = name.filter(|_| node["Node Type"] == "ModifyTable") else {
            continue;
        };
        let table = catalog::table(db, &format!("{}.{}", quote(schema), quote(name))).await?;
        targets.extend(table.map(|table| Target {
            table,
            seeks_rows: node["Operation"] != "Insert",
        }));
    }
    Ok(targets)
}
