//! `${VAR}` and `${VAR:-default}` inside a parsed value.

pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Expands `text` once, so a variable's own value is never expanded. `$${` is a literal `${`.
/// The error is a cause and a fix.
pub fn expand(text: &str, lookup: Lookup) -> Result<String, (String, String)> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let malformed = || {
            let fix = "write ${NAME} or ${NAME:-default}, or $${ for the characters themselves";
            (
                "`${` does not open a variable here".to_owned(),
                fix.to_owned(),
            )
        };
        let (inside, after) = after
            .split_once('}')
            .filter(|(inside, _)| !inside.contains("${"))
            .ok_or_else(malformed)?;
        let (name, default) = inside
            .split_once(":-")
            .map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(malformed());
        }
        match (lookup(name), default) {
            (Some(value), None) => expanded.push_str(&value),
            (value, Some(default)) => expanded.push_str(
                value
                    .as_deref()
                    .filter(|value| !value.is_empty())
                    .unwrap_or(default),
            ),
            (None, None) => {
                let fix = format!("set it, or give a default as in ${{{name}:-value}}");
                return Err((format!("the environment variable {name} is not set"), fix));
            }
        }
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let lookup = |name: &str| {
            [("A", "${B}: x"), ("EMPTY", "")]
                .iter()
                .find(|pair| pair.0 == name)
                .map(|pair| pair.1.to_owned())
        };
        expand(text, &lookup).map_err(|(cause, _)| cause)
    }

    #[test]
    fn expands_once() {
        assert_eq!(
            expanded("<${A}> ${B:-b:1} ${EMPTY:-e}${EMPTY} $.a $${A}").unwrap(),
            "<${B}: x> b:1 e $.a ${A}"
        );
    }

    #[test]
    fn names_what_it_cannot_expand() {
        assert_eq!(
            expanded("${B}").unwrap_err(),
            "the environment variable B is not set"
        );
        for text in ["${", "${}", "${A B}", "${B:-${A}}"] {
            assert!(
                expanded(text)
                    .unwrap_err()
                    .contains("does not open a variable"),
                "{text}"
            );
        }
    }
}
