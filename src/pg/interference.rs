//! What can make a write to a table come to nothing, with no error.

use super::Db;
use super::routines::Function;
use super::triggers::{DESCENDANTS, Trigger};
use crate::model::pause::Pause;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interference {
    /// A crash empties it, or one of its partitions.
    pub is_unlogged: bool,
    /// Whether row security binds this role.
    pub has_policies: bool,
    /// Whether those policies may keep it from seeing some rows.
    pub hides_rows: bool,
    pub has_rules: bool,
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

impl Interference {
    pub fn on_write(&self) -> Meddling {
        self.on_insert.max(self.on_update)
    }

    pub fn has_meddling(&self) -> bool {
        self.on_write().max(self.on_delete) != Meddling::None
    }
}

impl Meddling {
    /// Of a `BEFORE … FOR EACH ROW` trigger. `rows` are the variables that are not null in the operation.
    fn by(function: &Function, rows: &[&str]) -> Self {
        let is_delete = !rows.contains(&"new");
        let is_row = |word| rows.contains(&word) || word == "coalesce";
        if function.returns_null() && (!is_delete || function.writes()) {
            Self::Diverts
        } else if function.is_plpgsql() && function.returned().all(is_row) {
            Self::None
        } else {
            Self::Skips
        }
    }
}

pub async fn of(db: Db<'_>, table: u32, triggers: &[Trigger]) -> Result<Interference, Pause> {
    let sql = format!(
        "{DESCENDANTS}, reading AS (
             SELECT polpermissive, pg_get_expr(polqual, polrelid) AS condition FROM pg_policy
             WHERE polrelid = $1 AND polcmd IN ('r', '*') AND polqual IS NOT NULL
               AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
         )
         SELECT EXISTS (SELECT FROM pg_class JOIN family USING (oid) WHERE relpersistence = 'u' AND relkind = 'r'),
                row_security_active($1),
                EXISTS (SELECT FROM reading WHERE polpermissive AND condition = 'true')
                    AND NOT EXISTS (SELECT FROM reading WHERE NOT polpermissive AND condition <> 'true'),
                EXISTS (SELECT FROM pg_rewrite WHERE ev_class = $1)"
    );
    let row = db.query_one(&sql, &[&table]).await?;
    let has_policies: bool = row.try_get(1)?;
    let sees_every_row: bool = row.try_get(2)?;
    let mut found = Interference {
        is_unlogged: row.try_get(0)?,
        has_policies,
        has_rules: row.try_get(3)?,
        hides_rows: has_policies && !sees_every_row,
        ..Interference::default()
    };
    // The functions in C that come with Postgres skip only an update that would change nothing.
    for trigger in triggers {
        if trigger.is_before_row && !trigger.function.is_compiled() {
            add_trigger(trigger, &mut found);
        }
    }
    add_rules(db, table, &mut found).await?;
    Ok(found)
}

fn add_trigger(trigger: &Trigger, found: &mut Interference) {
    let operations = [
        (trigger.on_insert, &mut found.on_insert, &["new"][..]),
        (trigger.on_update, &mut found.on_update, &["new", "old"]),
        (trigger.on_delete, &mut found.on_delete, &["old"]),
    ];
    for (fires, meddling, rows) in operations {
        if fires {
            *meddling = Meddling::by(&trigger.function, rows).max(*meddling);
        }
    }
    if trigger.function.returns_null() {
        let meddler = format!("trigger {}", trigger.name);
        found.meddler.get_or_insert(meddler);
    }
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
            let function = Function::new("f".into(), "plpgsql".into(), body.into());
            assert_eq!(
                (
                    Meddling::by(&function, &["new"]),
                    Meddling::by(&function, &["old"])
                ),
                (on_insert, on_delete),
                "{body}"
            );
        }
    }
}
