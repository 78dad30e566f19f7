//! Finds what the user's SQL writes, and points it at other tables.

use super::Sql;
use super::sql::{Kind, Token, insert_at, tokenize};

/// The words that a table's name can follow.
const BEFORE_TABLE: [&str; 6] = ["into", "update", "from", "join", "using", "only"];
/// The words that end a list of assignments.
const AFTER_ASSIGNMENTS: [&str; 3] = ["where", "returning", "when"];

/// A table, and the schema of its copy. No name is quoted.
pub struct Redirect<'a> {
    pub schema: &'a str,
    pub table: &'a str,
    /// Whether the search path finds it.
    pub is_visible: bool,
    /// Needs no quotes.
    pub new_schema: &'a str,
}

/// As Postgres reads it.
fn name(token: &Token) -> Option<String> {
    match token.kind {
        Kind::Word => Some(token.text.to_ascii_lowercase()),
        Kind::QuotedName => Some(token.text[1..token.text.len() - 1].replace("\"\"", "\"")),
        _ => None,
    }
}

fn is(token: &Token, word: &str) -> bool {
    token.text.eq_ignore_ascii_case(word)
}

impl Sql {
    /// The columns that it inserts or sets, in any table. `in_order` are those of `table`, which
    /// `VALUES` fills from the left. `None` if a query fills them, and they are not listed.
    pub fn assigned_columns(&self, table: &str, in_order: &[String]) -> Option<Vec<String>> {
        let tokens = tokenize(self.text()).ok()?;
        let mut columns = Vec::new();
        for (place, token) in tokens.iter().enumerate() {
            let rest = &tokens[place + 1..];
            if is(token, "set") {
                columns.extend(set_columns(rest));
            } else if let Some((_, listed)) = insert_at(&tokens[place..]) {
                columns.extend(listed);
            } else if is(token, "insert") {
                let values = rest.iter().position(|token| is(token, "values"))?;
                let (target, row) = rest.split_at(values);
                if target
                    .iter()
                    .any(|token| is(token, "select") || token.text == "(")
                {
                    return None;
                }
                if target.iter().filter_map(name).any(|name| name == table) {
                    columns.extend(in_order.iter().take(width(row)).cloned());
                }
            }
        }
        Some(columns)
    }

    /// `names` are its parameters. `None` if a WITH query has the name of one of the tables.
    /// A name that is missed stays as it is, so the caller must ask Postgres what the result touches.
    pub fn redirected(&self, names: &[&str], redirects: &[Redirect]) -> Option<Self> {
        let text = self.text();
        let tokens = tokenize(text).ok()?;
        let mut result = String::new();
        let mut copied = 0;
        for (place, token) in tokens.iter().enumerate() {
            let Some(own) = name(token) else { continue };
            let after = |distance: usize| tokens.get(place + distance);
            let is_after = |distance, word| after(distance).is_some_and(|next| is(next, word));
            let previous = place.checked_sub(1).map(|before| &tokens[before]);
            let follows = |word: &&str| previous.is_some_and(|previous| is(previous, word));

            let is_qualified = |redirect: &&Redirect| {
                redirect.schema == own
                    && is_after(1, ".")
                    && after(2).and_then(name).as_deref() == Some(redirect.table)
            };
            let is_bare = |redirect: &&Redirect| redirect.is_visible && redirect.table == own;
            if let Some(redirect) = redirects.iter().find(is_qualified) {
                result += &text[copied..token.start];
                result += redirect.new_schema;
                copied = token.start + token.text.len();
            } else if let Some(redirect) = redirects.iter().find(is_bare) {
                if ["with", "recursive", ","].iter().any(follows) && is_after(1, "as") {
                    return None;
                }
                if BEFORE_TABLE.iter().any(follows) && !is_after(1, ".") {
                    result += &format!("{}{}.", &text[copied..token.start], redirect.new_schema);
                    copied = token.start;
                }
            }
        }
        Self::parse(&(result + &text[copied..]), names).ok()
    }
}

/// How many items the first list in brackets has.
fn width(tokens: &[Token]) -> usize {
    let mut depth = 0;
    let mut items = 1;
    for token in tokens {
        match token.text {
            "(" | "[" => depth += 1,
            ")" | "]" if depth == 1 => break,
            ")" | "]" => depth -= 1,
            "," if depth == 1 => items += 1,
            _ => {}
        }
    }
    items
}

/// Reads `a = …, (b, c) = …` from the front of `tokens`.
fn set_columns(tokens: &[Token]) -> Vec<String> {
    let mut columns = Vec::new();
    let mut depth = 0;
    let mut is_target = true;
    for (place, token) in tokens.iter().enumerate() {
        let is_from_clause = is(token, "from") && place > 0 && !is(&tokens[place - 1], "distinct");
        let ends = is_from_clause || AFTER_ASSIGNMENTS.iter().any(|word| is(token, word));
        match token.text.to_ascii_lowercase().as_str() {
            "(" | "[" | "case" => depth += 1,
            ")" | "]" | "end" if depth == 0 => break,
            ")" | "]" | "end" => depth -= 1,
            _ if ends && depth == 0 => break,
            "," if depth == 0 => is_target = true,
            "=" if depth == 0 => is_target = false,
            _ if is_target => columns.extend(name(token)),
            _ => {}
        }
    }
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Sql {
        Sql::parse(text, &["id"]).unwrap()
    }

    #[test]
    fn finds_the_columns_that_are_written() {
        for (text, expected) in [
            (
                "UPDATE t SET a = b, \"C\" = f(d, e) WHERE g = 1",
                Some("a C"),
            ),
            ("UPDATE t SET (a, b) = (c, d) FROM u, v", Some("a b")),
            (
                "UPDATE t SET a = CASE WHEN b IS DISTINCT FROM c THEN 1 END, d = e IS DISTINCT FROM f, g = 1",
                Some("a d g"),
            ),
            (
                "INSERT INTO t (id) VALUES (:id) ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
                Some("id n"),
            ),
            ("WITH w AS (UPDATE t SET a = 1) SELECT b, c", Some("a")),
            ("DELETE FROM t WHERE id = :id", Some("")),
            ("INSERT INTO t AS own VALUES (:id, f(1, 2))", Some("x y")),
            ("INSERT INTO u VALUES (:id)", Some("")),
            ("INSERT INTO t SELECT :id", None),
        ] {
            let in_order = ["x", "y", "z"].map(String::from);
            let found = parse(text)
                .assigned_columns("t", &in_order)
                .map(|names| names.join(" "));
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn redirects_tables_and_nothing_else() {
        let redirect = Redirect {
            schema: "public",
            table: "t",
            is_visible: true,
            new_schema: "copy",
        };
        for (text, expected) in [
            (
                "UPDATE t SET t = t.t || 'from t' WHERE id = :id",
                Some("UPDATE copy.t SET t = t.t || 'from t' WHERE id = :id"),
            ),
            (
                "INSERT INTO \"public\".T (a) SELECT a FROM other.t JOIN t.u ON true",
                Some("INSERT INTO copy.T (a) SELECT a FROM other.t JOIN t.u ON true"),
            ),
            ("WITH t AS (SELECT 1) INSERT INTO u TABLE t", None),
        ] {
            let found = parse(text).redirected(&["id"], std::slice::from_ref(&redirect));
            assert_eq!(found, expected.map(parse), "{text}");
        }
    }
}
