//! What the text of a statement or a function gives away.

use super::Db;
use crate::model::pause::Pause;

/// Built-in functions through which one statement can see what another has done, with no table in common.
const SHARED_STATE: [&str; 5] = [
    "currval",
    "lastval",
    "set_config",
    "current_setting",
    "query_to_xml",
];

/// Words that only a statement of SQL within a function has.
const STATEMENT_WORDS: [&str; 12] = [
    "select", "perform", "execute", "call", "into", "set", "table", "with", "values", "notify",
    "lock", "truncate",
];
/// The trigger functions in C that come with Postgres, and only look at their own row.
const LOCAL_FUNCTIONS: [&str; 4] = [
    "moddatetime",
    "suppress_redundant_updates_trigger",
    "tsvector_update_trigger",
    "tsvector_update_trigger_column",
];

/// A trigger's function.
pub struct Function {
    name: String,
    language: String,
    source: String,
    pub words: Vec<String>,
}

impl Function {
    pub fn new(name: String, language: String, source: String) -> Self {
        Self {
            words: words(&source),
            name,
            language,
            source,
        }
    }

    pub fn is_plpgsql(&self) -> bool {
        self.language == "plpgsql"
    }

    pub fn is_compiled(&self) -> bool {
        ["c", "internal"].contains(&self.language.as_str())
    }

    /// The first word after each RETURN.
    pub fn returned(&self) -> impl Iterator<Item = &str> {
        let returns = self.words.windows(2).filter(|pair| pair[0] == "return");
        returns.map(|pair| pair[1].as_str())
    }

    pub fn returns_null(&self) -> bool {
        self.returned().any(|word| word == "null")
    }

    pub fn writes(&self) -> bool {
        self.words.windows(2).any(|pair| {
            matches!(
                (pair[0].as_str(), pair[1].as_str()),
                ("insert" | "merge", "into")
                    | ("delete", "from")
                    | ("set" | "execute" | "perform" | "call", _)
            )
        })
    }

    /// Whether it reads and writes nothing but the row that it is fired for.
    pub async fn keeps_to_its_row(&self, db: Db<'_>) -> Result<bool, Pause> {
        if !self.is_plpgsql() {
            return Ok(LOCAL_FUNCTIONS.contains(&self.name.as_str()));
        }
        let is_of_statement = |word: &String| STATEMENT_WORDS.contains(&word.as_str());
        if self.writes() || self.words.iter().any(is_of_statement) {
            return Ok(false);
        }
        Ok(opaque_function(db, &self.source).await?.is_none())
    }
}

/// In lower case, and without line comments.
pub fn words(text: &str) -> Vec<String> {
    text.lines()
        .filter_map(|line| line.split("--").next())
        .flat_map(split)
        .collect()
}

fn split(text: &str) -> impl Iterator<Item = String> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

/// A function that the text may call, and that may read or write any table. A column that has such
/// a function's name is mistaken for it, which only costs speed.
pub async fn opaque_function(db: Db<'_>, text: &str) -> Result<Option<String>, Pause> {
    // What looks like a comment may be within a string, so every word counts.
    let words: Vec<String> = split(text).collect();
    if let Some(word) = words
        .iter()
        .find(|word| SHARED_STATE.contains(&word.as_str()))
    {
        return Ok(Some(word.clone()));
    }
    let sql = r"SELECT min(proname::text) FROM pg_proc
                WHERE pronamespace <> 'pg_catalog'::regnamespace AND provolatile <> 'i'
                  AND (lower(proname) = ANY ($1) OR proname !~ '^\w+$' AND strpos($2, proname) > 0)";
    Ok(db.query_one(sql, &[&words, &text]).await?.try_get(0)?)
}

/// A function that the text may call, and that can give each call another result.
pub async fn volatile_function(db: Db<'_>, text: &str) -> Result<Option<String>, Pause> {
    let words: Vec<String> = split(text).collect();
    let sql = "SELECT min(proname::text) FROM pg_proc WHERE provolatile = 'v' AND lower(proname) = ANY ($1)";
    Ok(db.query_one(sql, &[&words]).await?.try_get(0)?)
}

/// A function that the catalog's objects `users` call, and that may read a table: its text names
/// one, or it calls a function whose text does. `users` is a query that takes `table`.
pub async fn reading_function(
    db: Db<'_>,
    users: &str,
    table: u32,
) -> Result<Option<String>, Pause> {
    let sql = format!(
        r"WITH RECURSIVE routines AS NOT MATERIALIZED (
              SELECT p.oid, proname, regexp_split_to_array(lower(coalesce(pg_get_function_sqlbody(p.oid), prosrc)), '\W+') AS words
              FROM pg_proc p JOIN pg_language l ON l.oid = prolang
              WHERE provolatile <> 'i' AND lanname NOT IN ('c', 'internal') AND pronamespace <> 'pg_catalog'::regnamespace
          ), users (classid, objid) AS (
              {users}
          ), called (name, words) AS (
              SELECT proname, words FROM users JOIN pg_depend USING (classid, objid) JOIN routines r ON r.oid = refobjid
              WHERE refclassid = 'pg_proc'::regclass
              UNION SELECT name, r.words FROM called c JOIN routines r ON lower(proname) = ANY (c.words)
          )
          SELECT min(name::text) FROM called
          WHERE 'execute' = ANY (words)
             OR EXISTS (SELECT FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
                          AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
                          AND regexp_split_to_array(lower(relname), '\W+') <@ words)"
    );
    Ok(db.query_one(&sql, &[&table]).await?.try_get(0)?)
}
