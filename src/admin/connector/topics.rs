//! The topics that a sink reads.

use super::settings::Settings;

/// Names, and patterns with `*`.
pub fn take(settings: &mut Settings) -> Vec<String> {
    let mut topics = settings.take_list(&["topics"]);
    if let Some(expression) = settings.take("topics.regex") {
        match patterns(&expression) {
            Some(patterns) => topics.extend(patterns),
            None => settings.lose(
                "topics.regex",
                "a pattern has only *; fill in the source's `topics`",
            ),
        }
    }
    topics
}

/// `None` unless the regular expression has only letters, wildcards and one list of choices.
fn patterns(expression: &str) -> Option<Vec<String>> {
    let expression = expression.trim_start_matches('^').trim_end_matches('$');
    let expression = expression.replace("(.*)", ".*").replace("(.+)", ".*");
    let (start, rest) = expression.split_once('(').unwrap_or(("", &expression));
    let (choices, end) = rest.split_once(')').unwrap_or((rest, ""));
    let choices = choices.trim_start_matches("?:").split('|');
    choices
        .map(|choice| pattern(&[start, choice, end].concat()))
        .collect()
}

/// A bare dot is taken for a dot, as its writer nearly always means it.
fn pattern(expression: &str) -> Option<String> {
    let parts = expression.replace("[.]", r"\.");
    let parts = parts.split(r"\.").map(|part| {
        let is_plain = |text: &str| {
            text.chars()
                .all(|own| own.is_ascii_alphanumeric() || "._-".contains(own))
        };
        let part = part.replace(".+", ".*");
        part.split(".*")
            .all(is_plain)
            .then(|| part.replace(".*", "*"))
    });
    Some(parts.collect::<Option<Vec<_>>>()?.join("."))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_expression_that_patterns_can_say_is_carried_over() {
        for (expression, expected) in [
            (r"shop\.public\..*", Some("shop.public.*")),
            ("^shop.public.(.+)$", Some("shop.public.*")),
            (
                "shop[.](orders|lines)-v1",
                Some("shop.orders-v1 shop.lines-v1"),
            ),
            ("a|b.*", Some("a b*")),
            (r"shop\.*", None),
            ("shop-[0-9]+", None),
            ("(a|b)(c|d)", None),
            ("a|b(c|d)", None),
            ("(?!internal).*", None),
        ] {
            let patterns = super::patterns(expression).map(|list| list.join(" "));
            assert_eq!(patterns.as_deref(), expected, "{expression}");
        }
    }
}
