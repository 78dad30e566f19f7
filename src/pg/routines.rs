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
