//! Fuzzes selectors, `${VAR}`, named parameters, and the file as a whole.

use postgres::error::SqlState;

use super::env::expand;
use super::sql::SqlError;
use super::{Pipeline, Selector, Sql};
use crate::model::fuzzing::{cases, mutant, pick, postgres};

#[test]
fn a_selector_prints_as_text_that_means_the_same() {
    let examples = [
        "$.a.b[0]",
        "$['odd name'][\"it's\"]",
        "key.a",
        "item[12].x",
        "header.a.b",
        "kafka.offset",
        "$",
    ];
    let fragments = [
        "$",
        ".",
        "[",
        "]",
        "['",
        "']",
        "[\"",
        "0",
        "+1",
        "-",
        "*",
        "a",
        "key",
        "99999999999999999999",
    ];
    let mut accepted = 0;
    for mut rng in cases(20_000) {
        let text = mutant(&mut rng, &examples, &fragments);
        let Ok(selector) = Selector::parse(&text) else {
            continue;
        };
        assert_eq!(
            Selector::parse(&selector.to_string()),
            Ok(selector),
            "{text:?}"
        );
        accepted += 1;
    }
    assert!(accepted > 1000);
}

#[test]
fn variables_expand_once_and_other_text_stays() {
    let lookup = |name: &str| match name {
        "SET" => Some("<${SET} secret>".to_owned()),
        name => (name == "EMPTY").then(String::new),
    };
    let forms = [
        ("${SET}", "<${SET} secret>"),
        ("${EMPTY}", ""),
        ("${EMPTY:-a:-b}", "a:-b"),
        ("${NONE:-$}", "$"),
    ];
    let fragments = ["$", "{", "}", "${", "$${", ":-", ":", "SET", "NONE", "_"];
    for mut rng in cases(20_000) {
        let text = mutant(
            &mut rng,
            &["a ${SET} b", "${NONE:-x}${EMPTY}", "$${SET}", "$.a"],
            &fragments,
        );
        if let Err((cause, fix)) = expand(&text, &lookup) {
            assert!(
                !cause.contains("secret") && !fix.contains("secret"),
                "{text:?}"
            );
        }
        let escaped = text.replace("${", "$${");
        let (form, meaning) = rng.choice(forms).unwrap();
        assert_eq!(
            expand(&format!("{escaped} {form}{escaped}"), &lookup),
            Ok(format!("{text} {meaning}{text}"))
        );
    }
}

fn has_other_names(text: &str) -> bool {
    let goes_on =
        |rest: &str| rest.starts_with(|next: char| next.is_alphanumeric() || !next.is_ascii());
    [":a", ":b"]
        .iter()
        .any(|name| text.split(name).skip(1).any(goes_on))
}

/// Postgres judges where strings and comments end. Each parameter that we find must be one to it,
/// and we must agree on whether the text is one whole statement.
#[test]
fn parameters_are_found_where_postgres_sees_them() {
    let examples = [
        "SELECT :a, ':b', :b",
        "SELECT E'\\':b', :a -- :b\n",
        "SELECT $q$ :b; $q$, :a /* /* ; */ :b */",
        "SELECT E'x'\n'\\':b', ':b', :a",
        "SELECT 'x' AS \":b\", U&'\\0041:b', :a::text;",
        "SELECT (ARRAY[1, 2])[1:2], 1 AS x$$, :a, $$;$$",
    ];
    let fragments = [
        "'", "''", "\\'", "E'", "$$", "$q$", "$", "--", "/*", "*/", ":a", ":b", "::", ";", ",",
        "1", "e", "'\n'",
    ];
    let mut client = postgres();
    let mut judged = 0;
    for mut rng in cases(4000) {
        let text = mutant(&mut rng, &examples, &fragments);
        let sql = match Sql::parse(&text, &["a", "b"]) {
            Ok(sql) if !text.contains('\0') => sql,
            Err(SqlError::Unclosed) if !has_other_names(&text) => {
                assert!(
                    client
                        .prepare(&text.replace(":a", "(1)").replace(":b", "(1)"))
                        .is_err(),
                    "{text:?}"
                );
                continue;
            }
            _ => continue,
        };
        let count = std::cell::Cell::new(0);
        let rendered = sql.render(|_| format!("(${}::text)", count.replace(count.get() + 1) + 1));
        match client.prepare(&rendered) {
            Ok(statement) => {
                assert_eq!(statement.params().len(), count.get(), "{text:?}");
                judged += 1;
            }
            Err(error) => {
                let error = error.as_db_error().unwrap();
                let is_open = error.routine() == Some("scanner_yyerror")
                    && error.message().starts_with("unterminated");
                let is_several = error.routine() == Some("exec_parse_message");
                assert!(
                    !is_open && !is_several && *error.code() != SqlState::INDETERMINATE_DATATYPE,
                    "{text:?}: {error}"
                );
            }
        }
    }
    assert!(judged > 1000);
}

#[test]
fn a_mangled_file_is_read_or_refused_with_a_fix() {
    let file = include_str!("../../examples/demo/pipeline.yaml");
    let fragments = [
        ": ", "- ", "{", "}", "[", "]", ",", "&a ", "*a", "<<: ", "|", "!!", "#", "${", "~", "-1",
        "1e99",
    ];
    let lookup = |name: &str| {
        Some(
            if name.contains("URL") {
                "postgres://db/x"
            } else {
                "x"
            }
            .to_owned(),
        )
    };
    assert!(Pipeline::parse("p.yaml", file, &lookup).is_ok());
    for mut rng in cases(2000) {
        let text = mutant(&mut rng, &[file], &fragments)
            + pick(&mut rng, &fragments)
                .repeat(rng.usize(..9) / 8)
                .as_str();
        if let Err(problems) = Pipeline::parse("p.yaml", &text, &lookup) {
            assert!(problems.to_string().contains("fix: "), "{text:?}");
        }
    }
}
