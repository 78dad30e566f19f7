//! The SQL of a case: `given`, and each `query`.

use crate::config::reader::{Setting, all};
use crate::config::refused_opening;
use crate::config::sql::{Kind, Token, tokenize};

#[derive(Clone, Debug)]
pub struct Statement {
    /// With no semicolon or comment at its end.
    pub text: String,
    pub line: usize,
}

impl Statement {
    /// One for each statement of the setting's text.
    pub(super) fn read_all(setting: Setting) -> Option<Vec<Self>> {
        let text = setting.verbatim()?;
        if text.contains('\0') {
            return setting.refuse("the SQL holds a NUL character", "remove it");
        }
        let tokens = match tokenize(text) {
            Ok(tokens) => tokens,
            Err(error) => return setting.refuse(error.to_string(), "correct the SQL"),
        };
        let read = |tokens: &[Token]| {
            let (first, last) = (tokens.first()?, tokens.last()?);
            let line = setting.text_line() + text[..first.start].matches('\n').count();
            if let Some(word) = refused_opening(first.text) {
                return setting.at(line).refuse(
                    format!("a case cannot run {}", word.to_uppercase()),
                    "remove it; a case runs within a transaction, which is rolled back",
                );
            }
            Some(Self {
                text: text[first.start..last.start + last.text.len()].to_owned(),
                line,
            })
        };
        let statements = tokens.split(|token| token.text == ";");
        match all(statements.filter(|own| !own.is_empty()).map(read))? {
            none if none.is_empty() => setting.refuse("the SQL is empty", "write a statement"),
            statements => Some(statements),
        }
    }

    pub(super) fn read_one(setting: Setting) -> Option<Self> {
        match <[Self; 1]>::try_from(Self::read_all(setting)?) {
            Ok([only]) => Some(only),
            Err(_) => setting.refuse(
                "the query holds more than one statement",
                "give each an item of `expect`",
            ),
        }
    }

    /// Whether it has an ORDER BY of its own, and not just one in brackets.
    pub fn orders_rows(&self) -> bool {
        let mut depth = 0;
        self.tokens().windows(2).any(|pair| {
            depth += i32::from(pair[0].text == "(") - i32::from(pair[0].text == ")");
            depth == 0
                && pair[0].text.eq_ignore_ascii_case("order")
                && pair[1].text.eq_ignore_ascii_case("by")
        })
    }

    /// The text, with `to` for the schema `from` wherever that qualifies one of the `tables`.
    pub fn with_schema(&self, from: &str, tables: &[String], to: &str) -> String {
        let mut text = String::new();
        let mut copied = 0;
        for window in self.tokens().windows(3) {
            if let [schema, dot, table] = window
                && name(schema).is_some_and(|name| name == from)
                && dot.text == "."
                && name(table).is_some_and(|name| tables.contains(&name))
            {
                text += &self.text[copied..schema.start];
                text += to;
                copied = schema.start + schema.text.len();
            }
        }
        text + &self.text[copied..]
    }

    fn tokens(&self) -> Vec<Token<'_>> {
        tokenize(&self.text).unwrap_or_default()
    }
}

/// As Postgres reads it.
fn name(token: &Token) -> Option<String> {
    match token.kind {
        Kind::Word => Some(token.text.to_ascii_lowercase()),
        Kind::QuotedName => {
            let inner = token.text.strip_prefix('"')?.strip_suffix('"')?;
            Some(inner.replace("\"\"", "\""))
        }
        _ => None,
    }
}
