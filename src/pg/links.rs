//! How a write to one table can reach other rows: through foreign keys and triggers.

use super::Db;
use super::routines;
use super::triggers::Trigger;
use crate::model::pause::Pause;

/// The table and its partitions, whose own indexes, constraints and triggers also bind rows written through it.
/// The array makes the planner expect a few tables, and so use the catalog's indexes.
pub(super) const FAMILY: &str =
    "(SELECT unnest(ARRAY(SELECT $1 UNION SELECT relid::oid FROM pg_partition_tree($1))))";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Links {
    pub foreign_keys: Vec<ForeignKey>,
    /// Its columns that some foreign key refers to.
    pub referenced_columns: Vec<String>,
    /// Whether a delete can cascade to a table that has triggers.
    pub cascades_to_triggers: bool,
    /// Whether a constraint on it, or one that refers to it, waits for the commit.
    pub has_deferred: bool,
    /// Whether it shares rows with another table by `INHERITS`.
    pub inherits: bool,
    /// A trigger that may read or write other rows than its own.
    pub far_trigger: Option<String>,
    /// A function that a default or a CHECK calls, and that may read a table.
    pub far_function: Option<String>,
    /// Every word of its triggers' functions and arguments, and so every column that they may set.
    pub trigger_words: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    /// The root of the table that it refers to.
    pub parent: u32,
    /// That root's name, as SQL.
    pub parent_name: String,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// The roots that the parent's own foreign keys lead to.
    pub ancestors: Vec<u32>,
}

impl Links {
    pub fn trigger_may_set(&self, column: &str) -> bool {
        routines::words(column)
            .iter()
            .all(|word| self.trigger_words.contains(word))
            && !self.trigger_words.is_empty()
    }
}

pub async fn of(db: Db<'_>, table: u32, triggers: &[Trigger]) -> Result<Links, Pause> {
    let sql = format!(
        "WITH RECURSIVE dependents (oid) AS (
             SELECT conrelid FROM pg_constraint WHERE confrelid IN {FAMILY} AND confdeltype NOT IN ('a', 'r')
             UNION SELECT conrelid FROM pg_constraint JOIN dependents d ON d.oid = confrelid WHERE confdeltype NOT IN ('a', 'r')
         )
         SELECT ARRAY(SELECT DISTINCT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = confrelid AND attnum = ANY (confkey)
                      WHERE confrelid IN {FAMILY} ORDER BY 1),
                EXISTS (SELECT FROM pg_trigger JOIN dependents d ON d.oid = tgrelid WHERE NOT tgisinternal AND tgenabled <> 'D'),
                EXISTS (SELECT FROM pg_constraint WHERE condeferred AND (conrelid IN {FAMILY} OR confrelid IN {FAMILY})),
                EXISTS (SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE $1 IN (inhrelid, inhparent) AND NOT relispartition)"
    );
    let row = db.query_one(&sql, &[&table]).await?;
    let mut links = Links {
        foreign_keys: foreign_keys(db, table).await?,
        referenced_columns: row.try_get(0)?,
        cascades_to_triggers: row.try_get(1)?,
        has_deferred: row.try_get(2)?,
        inherits: row.try_get(3)?,
        far_function: far_function(db, table).await?,
        ..Links::default()
    };
    add_triggers(db, triggers, &mut links).await?;
    Ok(links)
}

async fn foreign_keys(db: Db<'_>, table: u32) -> Result<Vec<ForeignKey>, Pause> {
    let names = |relation: &str, numbers: &str| {
        format!(
            "ARRAY(SELECT attname::text FROM unnest(k.{numbers}) WITH ORDINALITY AS c (attnum, place)
                   JOIN pg_attribute a ON (a.attrelid, a.attnum) = (k.{relation}, c.attnum) ORDER BY place)"
        )
    };
    let sql = format!(
        "SELECT DISTINCT coalesce(pg_partition_root(k.confrelid)::oid, k.confrelid), {}, {},
                ARRAY(WITH RECURSIVE above (oid) AS (
                          SELECT confrelid FROM pg_constraint WHERE contype = 'f' AND conrelid = k.confrelid
                          UNION SELECT confrelid FROM pg_constraint JOIN above a ON a.oid = conrelid WHERE contype = 'f'
                      ) SELECT DISTINCT coalesce(pg_partition_root(oid)::oid, oid) FROM above ORDER BY 1),
                coalesce(pg_partition_root(k.confrelid), k.confrelid::regclass)::text
         FROM pg_constraint k WHERE k.contype = 'f' AND k.conrelid IN {FAMILY} ORDER BY 1, 2, 3, 4",
        names("conrelid", "conkey"),
        names("confrelid", "confkey"),
    );
    let foreign_key = |row: &tokio_postgres::Row| {
        Ok(ForeignKey {
            parent: row.try_get(0)?,
            columns: row.try_get(1)?,
            parent_columns: row.try_get(2)?,
            ancestors: row.try_get(3)?,
            parent_name: row.try_get(4)?,
        })
    };
    db.query(&sql, &[&table])
        .await?
        .iter()
        .map(foreign_key)
        .collect()
}

/// Of those that the table's defaults and CHECKs call.
async fn far_function(db: Db<'_>, table: u32) -> Result<Option<String>, Pause> {
    let users = format!(
        "SELECT tableoid, oid FROM pg_attrdef WHERE adrelid IN {FAMILY}
         UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE contype = 'c' AND conrelid IN {FAMILY}"
    );
    routines::reading_function(db, &users, table).await
}

async fn add_triggers(db: Db<'_>, triggers: &[Trigger], links: &mut Links) -> Result<(), Pause> {
    for trigger in triggers {
        if !trigger.function.keeps_to_its_row(db).await? {
            links.far_trigger.get_or_insert(trigger.name.clone());
        }
        let words = &mut links.trigger_words;
        words.extend(trigger.function.words.iter().cloned());
        words.extend(routines::words(&trigger.arguments));
    }
    links.trigger_words.sort();
    links.trigger_words.dedup();
    Ok(())
}
