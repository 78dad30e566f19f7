//! The user's SQL, split at its `:name` parameters. Strings, comments, casts and slices are left
//! as they are, and values never become part of the text.

use std::ops::Range;

use super::reader::Setting;
use super::suggest;

/// Statements that would end or weaken the transaction, or change the session that it runs in.
const REFUSED: &[&str] = &[
    "abort",
    "begin",
    "commit",
    "copy",
    "deallocate",
    "discard",
    "end",
    "prepare",
    "release",
    "reset",
    "rollback",
    "savepoint",
    "set",
    "start",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sql {
    text: String,
    /// Where each `:name` stands, and the index of that name.
    parameters: Vec<(Range<usize>, usize)>,
    /// The tables of `INSERT INTO table (columns)`, as written, with those columns.
    pub inserts: Vec<(String, Vec<String>)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SqlError {
    #[error("the SQL is empty")]
    Empty,
    #[error("the SQL has a quote or a comment that never closes")]
    Unclosed,
    #[error("the SQL holds more than one statement")]
    SeveralStatements,
    #[error("the SQL has a parameter such as $1")]
    Positional,
    #[error("a handler cannot run {0}: it shares its transaction with the receipt and the offset")]
    Refused(String),
    /// With the number of lines before it.
    #[error("the SQL uses :{0}, which is not one of the handler's values")]
    UnknownName(String, usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    QuotedName,
    Parameter,
    Other,
}

pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl Sql {
    /// `names` are the parameters that exist.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self, SqlError> {
        let mut tokens = tokenize(text)?;
        while tokens.pop_if(|token| token.text == ";").is_some() {}
        // Without a last comment, which would swallow whatever the text is put in front of.
        let end = tokens
            .last()
            .map_or(0, |token| token.start + token.text.len());
        let first = tokens.first().ok_or(SqlError::Empty)?.text.to_lowercase();
        if REFUSED.contains(&first.as_str()) {
            return Err(SqlError::Refused(first.to_uppercase()));
        }
        if tokens.iter().any(|token| token.text == ";") {
            return Err(SqlError::SeveralStatements);
        }
        let mut parameters = Vec::new();
        let mut bracket_depth = 0i32;
        for token in &tokens {
            bracket_depth += i32::from(token.text == "[") - i32::from(token.text == "]");
            if token.kind != Kind::Parameter {
                continue;
            }
            let name = &token.text[1..];
            match names.iter().position(|known| *known == name) {
                Some(index) => {
                    parameters.push((token.start..token.start + token.text.len(), index))
                }
                // An array slice such as `a[:n]`.
                None if bracket_depth > 0 => {}
                None => {
                    return Err(SqlError::UnknownName(
                        name.to_owned(),
                        text[..token.start].matches('\n').count(),
                    ));
                }
            }
        }
        let inserts = (0..tokens.len())
            .filter_map(|index| insert_at(&tokens[index..]))
            .collect();
        Ok(Self {
            text: text[..end].to_owned(),
            parameters,
            inserts,
        })
    }

    pub(super) fn read(setting: Setting, names: &[&str]) -> Option<Self> {
        let error = match Sql::parse(setting.verbatim()?, names) {
            Ok(sql) => return Some(sql),
            Err(error) => error,
        };
        let cause = error.to_string();
        let fix = match error {
            SqlError::Empty => "write one statement",
            SqlError::Unclosed => "close it",
            SqlError::SeveralStatements => "make `sql` a list, with one statement in each item",
            SqlError::Positional => "write :name, for one of the handler's values",
            SqlError::Refused(_) => "remove it; handlers commit or fail together",
            SqlError::UnknownName(name, lines_before) => {
                let line = setting.text_line() + lines_before;
                let fix = suggest(&name, names.iter().copied());
                return setting.at(line).refuse(cause, fix);
            }
        };
        setting.refuse(cause, fix)
    }

    /// The text with `definition`, such as `events AS (…)`, as its first WITH query.
    pub fn with_query(&self, definition: &str) -> String {
        let tokens = tokenize(&self.text).unwrap_or_default();
        let opening = tokens
            .iter()
            .zip(["with", "recursive"])
            .take_while(|(token, word)| token.text.eq_ignore_ascii_case(word))
            .last();
        match opening.map(|(token, _)| self.text.split_at(token.start + token.text.len())) {
            Some((with, rest)) => format!("{with} {definition},{rest}"),
            None => format!("WITH {definition} {}", self.text),
        }
    }

    /// Its keywords, names and signs, in lower case and without quotes.
    pub fn words(&self) -> Vec<String> {
        tokenize(&self.text)
            .unwrap_or_default()
            .iter()
            .map(|token| token.text.trim_matches('"').to_lowercase())
            .collect()
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The indexes of the names that it uses, each once, in order of first use.
    pub fn names_used(&self) -> Vec<usize> {
        let mut used = Vec::new();
        for (_, name) in &self.parameters {
            if !used.contains(name) {
                used.push(*name);
            }
        }
        used
    }

    /// The text, with each parameter replaced by what `write` makes of its name's index.
    pub fn render(&self, write: impl Fn(usize) -> String) -> String {
        let mut rendered = String::new();
        let mut copied = 0;
        for (span, name) in &self.parameters {
            rendered.push_str(&self.text[copied..span.start]);
            rendered.push_str(&write(*name));
            copied = span.end;
        }
        rendered + &self.text[copied..]
    }
}

/// The first word of a statement, if it is one that no handler may run.
pub fn refused_opening(mut text: &str) -> Option<&'static str> {
    loop {
        text = text
            .trim_start_matches(|character: char| character.is_whitespace() || character == ';');
        text = match text.get(..2) {
            Some("--") => &text[text.find(['\n', '\r'])?..],
            Some("/*") => &text[block_comment_length(text)?..],
            _ => {
                return REFUSED
                    .iter()
                    .copied()
                    .find(|word| word.eq_ignore_ascii_case(&text[..word_length(text, true)]));
            }
        };
    }
}

fn is_word_start(character: char) -> bool {
    character.is_ascii_alphabetic() || character == '_' || !character.is_ascii()
}

fn word_length(text: &str, allows_dollar: bool) -> usize {
    let continues = |character: char| {
        is_word_start(character) || character.is_ascii_digit() || allows_dollar && character == '$'
    };
    text.find(|character| !continues(character))
        .unwrap_or(text.len())
}

/// The length of a quoted run that starts at `text[0]`.
fn quoted_length(text: &str, backslash_escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut index = 1;
    loop {
        match *bytes.get(index)? {
            b'\\' if backslash_escapes => index += 2,
            byte if byte == bytes[0] && bytes.get(index + 1) == Some(&byte) => index += 2,
            byte if byte == bytes[0] => return Some(index + 1),
            _ => index += 1,
        }
    }
}

/// A quote on a later line continues the string, and backslashes still escape there.
fn escape_string_length(text: &str) -> Option<usize> {
    let mut length = quoted_length(text, true)?;
    loop {
        let mut rest = text[length..].trim_ascii_start();
        while rest.starts_with("--") {
            rest = rest[rest.find(['\n', '\r']).unwrap_or(rest.len())..].trim_ascii_start();
        }
        let start = text.len() - rest.len();
        if !rest.starts_with('\'') || !text[length..start].contains(['\n', '\r']) {
            return Some(length);
        }
        length = start + quoted_length(rest, true)?;
    }
}

fn block_comment_length(text: &str) -> Option<usize> {
    let mut depth = 1;
    let mut index = 2;
    while depth > 0 {
        match text.as_bytes().get(index..index + 2)? {
            b"/*" => (depth, index) = (depth + 1, index + 2),
            b"*/" => (depth, index) = (depth - 1, index + 2),
            _ => index += 1,
        }
    }
    Some(index)
}

fn dollar_quoted_length(text: &str) -> Result<usize, SqlError> {
    if text[1..].starts_with(|character: char| character.is_ascii_digit()) {
        return Err(SqlError::Positional);
    }
    let Some(tag) = text
        .get(..word_length(&text[1..], false) + 2)
        .filter(|tag| tag.len() > 1 && tag.ends_with('$'))
    else {
        return Ok(1);
    };
    Ok(text[tag.len()..].find(tag).ok_or(SqlError::Unclosed)? + 2 * tag.len())
}

pub(super) fn tokenize(text: &str) -> Result<Vec<Token<'_>>, SqlError> {
    let mut tokens = Vec::new();
    let mut start = 0;
    while let Some(first) = text[start..].chars().next() {
        let (before, rest) = text.split_at(start);
        let after = &rest[first.len_utf8()..];
        // In `a[lo:hi]` the colon follows an operand.
        let follows_operand =
            || before.ends_with(|last: char| last.is_alphanumeric() || "_)]".contains(last));
        let (kind, length) = match first {
            _ if first.is_ascii_whitespace() => (None, 1),
            '-' if after.starts_with('-') => (None, rest.find(['\n', '\r']).unwrap_or(rest.len())),
            '/' if after.starts_with('*') => {
                (None, block_comment_length(rest).ok_or(SqlError::Unclosed)?)
            }
            '\'' => (
                Some(Kind::Other),
                quoted_length(rest, false).ok_or(SqlError::Unclosed)?,
            ),
            'e' | 'E' if after.starts_with('\'') => (
                Some(Kind::Other),
                1 + escape_string_length(after).ok_or(SqlError::Unclosed)?,
            ),
            '"' => (
                Some(Kind::QuotedName),
                quoted_length(rest, false).ok_or(SqlError::Unclosed)?,
            ),
            '$' => (Some(Kind::Other), dollar_quoted_length(rest)?),
            ':' if after.starts_with(':') => (Some(Kind::Other), 2),
            ':' if after.starts_with(is_word_start) && !follows_operand() => {
                (Some(Kind::Parameter), 1 + word_length(after, false))
            }
            _ if is_word_start(first) => (Some(Kind::Word), word_length(rest, true)),
            _ => (Some(Kind::Other), first.len_utf8()),
        };
        tokens.extend(kind.map(|kind| Token {
            kind,
            text: &rest[..length],
            start,
        }));
        start += length;
    }
    Ok(tokens)
}

/// Reads `INSERT INTO table [AS alias] (column, …)` from the front of `tokens`.
pub(super) fn insert_at(tokens: &[Token]) -> Option<(String, Vec<String>)> {
    let is = |token: &Token, word: &str| token.text.eq_ignore_ascii_case(word);
    let [insert, into, rest @ ..] = tokens else {
        return None;
    };
    if !is(insert, "insert") || !is(into, "into") {
        return None;
    }
    let name_tokens = rest
        .iter()
        .enumerate()
        .take_while(|(index, token)| index % 2 == 0 || token.text == ".")
        .count();
    let (name, rest) = rest.split_at(name_tokens);
    let rest = if is(rest.first()?, "as") {
        rest.get(2..)?
    } else {
        rest
    };
    let list = rest.split_first().filter(|(open, _)| open.text == "(")?.1;
    let list = &list[..list.iter().position(|token| token.text == ")")?];
    let columns = list
        .split(|token| token.text == ",")
        .map(|column| match column {
            [
                Token {
                    kind: Kind::Word,
                    text,
                    ..
                },
            ] => Some(text.to_ascii_lowercase()),
            [
                Token {
                    kind: Kind::QuotedName,
                    text,
                    ..
                },
            ] => Some(text[1..text.len() - 1].replace("\"\"", "\"")),
            _ => None,
        });
    Some((
        name.iter().map(|token| token.text).collect(),
        columns.collect::<Option<_>>()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Sql, SqlError> {
        Sql::parse(text, &["a", "b"])
    }

    #[test]
    fn replaces_only_parameters() {
        let text = "SELECT :b::int, ':a''', E'\\':a', \":a\", $x$ :a $x$, $$:a$$, v[1:a], v[:n], ARRAY[:a] /* /* :a */ :a */ -- :a\n, :b; ";
        let sql = parse(text).unwrap();
        let expected = "SELECT <1>::int, ':a''', E'\\':a', \":a\", $x$ :a $x$, $$:a$$, v[1:a], v[:n], ARRAY[<0>] /* /* :a */ :a */ -- :a\n, <1>";
        assert_eq!(sql.render(|name| format!("<{name}>")), expected);
        assert_eq!(sql.names_used(), [1, 0]);
    }

    #[test]
    fn an_escape_string_goes_on_in_the_next_line() {
        assert_eq!(
            parse("SELECT E'x' -- y\n '\\':a', '\\', :b")
                .unwrap()
                .names_used(),
            [1]
        );
    }

    #[test]
    fn refuses_what_cannot_run_as_one_statement_of_our_transaction() {
        assert_eq!(
            parse("/* x */ Commit"),
            Err(SqlError::Refused("COMMIT".into()))
        );
        assert_eq!(parse("select 1; commit"), Err(SqlError::SeveralStatements));
        assert_eq!(parse("select $1"), Err(SqlError::Positional));
        assert_eq!(
            parse("select 1,\n :c"),
            Err(SqlError::UnknownName("c".into(), 1))
        );
        assert_eq!(parse(" ; -- x"), Err(SqlError::Empty));
        for text in [
            "select 'a",
            "select \"a",
            "select /* a",
            "select $q$ a",
            "select e'\\",
        ] {
            assert_eq!(parse(text), Err(SqlError::Unclosed), "{text}");
        }
    }

    #[test]
    fn finds_the_columns_that_an_insert_feeds() {
        let sql =
            parse("WITH x AS (insert into s.\"T\" AS t (A, \"B\") values (1, 2)) INSERT INTO u VALUES (1)").unwrap();
        assert_eq!(
            sql.inserts,
            [("s.\"T\"".to_owned(), vec!["a".to_owned(), "B".to_owned()])]
        );
    }
}
