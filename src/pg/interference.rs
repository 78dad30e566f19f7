//! What can make a write to a table come to nothing, with no error.

use super::{Db, routines};
use crate::model::pause::Pause;

/// The table, its partitions, and the tables that inherit from it.
const DESCENDANTS: &str = "WITH RECURSIVE family (oid) AS (
    SELECT $1 UNION SELECT inhrelid FROM pg_inherits JOIN family ON oid = inhparent
)";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interference {
    /// A crash empties it, or one of its partitions.
    pub is_unlogged: bool,
    /// Whether row security binds this role.
    pub has_policies: bool,
    /// Whether those policies may keep it from seeing some rows.
    pub hides_rows: bool,
    pub on_insert: Meddling,
    pub on_update: Meddling,
    pub on_delete: Meddling,
    /// A trigger that says `RETURN NULL`, or a rule that says `INSTEAD`: its kind and its name.
    pub meddler: Option<String>,
}

/// What triggers and rules may do with a row, as far as their text shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meddling {
    #[default]
    None,
    /// Drop it, by a slip or to refuse a delete.
    Skips,
    /// Drop it on purpose, as one does that filters or routes rows, or deletes softly.
    Diverts,
}

/// A `BEFORE … FOR EACH ROW` trigger's function.
struct Function {
    is_plpgsql: bool,
    words: Vec<String>,
}

impl Interference {
    pub fn on_write(&self) -> Meddling {
        self.on_insert.max(self.on_update)
    }

    pub fn has_meddling(&self) -> bool {
        self.on_write().max(self.on_delete) != Meddling::None
    }
}

impl Function {
    fn new(language: &str, source: &str) -> Self {
        Self {
            is_plpgsql: language == "plpgsql",
            words: routines::words(source),
        }
    }

    fn returned(&self) -> impl Iterator<Item = &str> {
        self.words
            .windows(2)
            .filter(|pair| pair[0] == "return")
            .map(|pair| pair[1].as_str())
    }

    fn returns_null(&self) -> bool {
        self.returned().any(|word| word == "null")
    }

    fn writes(&self) -> bool {
        self.words.windows(2).any(|pair| {
            matches!(
                (pair[0].as_str(), pair[1].as_str()),
                ("insert" | "merge", "into")
                    | ("delete", "from")
                    | ("set" | "execute" | "perform" | "call", _)
            )
        })
    }

    /// `rows` are the variables that are not null in the operation.
    fn meddling(&self, rows: &[&str]) -> Meddling {
        let is_delete = !rows.contains(&"new");
        if self.returns_null() && (!is_delete || self.writes()) {
            Meddling::Diverts
        } else if self.is_plpgsql
            && self
                .returned()
                .all(|word| rows.contains(&word) || word == "coalesce")
        {
            Meddling::None
        } else {
            Meddling::Skips
        }
    }
}

pub async fn of(db: Db<'_>, table: u32) -> Result<Interference, Pause> {
    let sql = format!(
        "{DESCENDANTS}, reading AS (
             SELECT polpermissive, pg_get_expr(polqual, polrelid) AS condition FROM pg_policy
             WHERE polrelid = $1 AND polcmd IN ('r', '*') AND polqual IS NOT NULL
               AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
         )
         SELECT EXISTS (SELECT FROM pg_class JOIN family USING (oid) WHERE relpersistence = 'u' AND relkind = 'r'),
                row_security_active($1),
                EXISTS (SELECT FROM reading WHERE polpermissive AND condition = 'true')
                    AND NOT EXISTS (SELECT FROM reading WHERE NOT polpermissive AND condition <> 'true')"
    );
    let row = db.query_one(&sql, &[&table]).await?;
    let has_policies: bool = row.try_get(1)?;
    let sees_every_row: bool = row.try_get(2)?;
    let mut found = Interference {
        is_unlogged: row.try_get(0)?,
        has_policies,
        hides_rows: has_policies && !sees_every_row,
        ..Interference::default()
    };
    add_triggers(db, table, &mut found).await?;
    add_rules(db, table, &mut found).await?;
    Ok(found)
}

async fn add_triggers(db: Db<'_>, table: u32, found: &mut Interference) -> Result<(), Pause> {
    // The bits of `tgtype`: 1 ROW, 2 BEFORE, 4 INSERT, 8 DELETE, 16 UPDATE. The functions in C that
    // come with Postgres skip only an update that would change nothing.
    let sql = format!(
        "{DESCENDANTS}
         SELECT DISTINCT quote_ident(tgname), lanname::text, prosrc, tgtype & 4 > 0, tgtype & 16 > 0, tgtype & 8 > 0
         FROM pg_trigger JOIN family ON family.oid = tgrelid JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang
         WHERE tgtype & 3 = 3 AND tgenabled <> 'D' AND lanname NOT IN ('c', 'internal') ORDER BY 1"
    );
    for row in db.query(&sql, &[&table]).await? {
        let function = Function::new(row.try_get(1)?, row.try_get(2)?);
        let operations = [
            (&mut found.on_insert, 3, &["new"][..]),
            (&mut found.on_update, 4, &["new", "old"]),
            (&mut found.on_delete, 5, &["old"]),
        ];
        for (meddling, column, rows) in operations {
            if row.try_get(column)? {
                *meddling = function.meddling(rows).max(*meddling);
            }
        }
        if function.returns_null() {
            found
                .meddler
                .get_or_insert(format!("trigger {}", row.try_get::<_, &str>(0)?));
        }
    }
    Ok(())
}

async fn add_rules(db: Db<'_>, table: u32, found: &mut Interference) -> Result<(), Pause> {
    let sql = "SELECT quote_ident(rulename), ev_type::text FROM pg_rewrite
               WHERE ev_class = $1 AND is_instead AND ev_enabled <> 'D' ORDER BY 1";
    for row in db.query(sql, &[&table]).await? {
        let meddling = match row.try_get(1)? {
            "2" => &mut found.on_update,
            "3" => &mut found.on_insert,
            "4" => &mut found.on_delete,
            _ => continue,
        };
        *meddling = Meddling::Diverts;
        found
            .meddler
            .get_or_insert(format!("rule {}", row.try_get::<_, &str>(0)?));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_a_function_may_do_with_a_row() {
        for (body, on_insert, on_delete) in [
            (
                "NEW.updated_at := now(); RETURN NEW;",
                Meddling::None,
                Meddling::Skips,
            ),
            (
                "INSERT INTO audit VALUES (TG_OP); RETURN coalesce(NEW, OLD);",
                Meddling::None,
                Meddling::None,
            ),
            (
                "IF NEW.k < 0 THEN RETURN NULL; END IF; RETURN NEW;",
                Meddling::Diverts,
                Meddling::Skips,
            ),
            (
                "insert into part values (new.*); return\n null;",
                Meddling::Diverts,
                Meddling::Diverts,
            ),
            (
                "UPDATE t SET gone = true WHERE k = OLD.k; RETURN NULL;",
                Meddling::Diverts,
                Meddling::Diverts,
            ),
        ] {
            let function = Function::new("plpgsql", body);
            assert_eq!(
                (function.meddling(&["new"]), function.meddling(&["old"])),
                (on_insert, on_delete),
                "{body}"
            );
        }
    }
}
