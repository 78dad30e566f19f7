//! Turns a pipeline's topics into the group's subscription.
//!
//! Kafka's own topics start with two underscores, and must stay out of it: the group would count their
//! partitions as work, and could leave a replica with nothing else. Neither librdkafka's regular expressions
//! nor the broker's can look ahead, so a pattern is spelt out as the ways in which a name can start otherwise.

use std::collections::BTreeSet;

/// No topic has an empty name.
const NOTHING: &str = "^$";

pub fn of<'a>(topics: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut subscription = BTreeSet::new();
    for topic in topics {
        if topic.contains('*') {
            subscription.extend(
                expressions(topic, false)
                    .into_iter()
                    .map(|expression| format!("^{expression}$")),
            );
        } else {
            subscription.insert(topic.to_owned());
        }
    }
    // librdkafka refuses an empty subscription.
    if subscription.is_empty() {
        vec![NOTHING.to_owned()]
    } else {
        subscription.into_iter().collect()
    }
}

/// For what is left of the pattern, at the start of a name or after its first underscore.
fn expressions(pattern: &str, is_after_underscore: bool) -> Vec<String> {
    let whole = pattern.replace('.', "\\.").replace('*', ".*");
    let after_underscore = |rest: &str| {
        let ways = if is_after_underscore {
            Vec::new()
        } else {
            expressions(rest, true)
        };
        ways.into_iter()
            .map(|way| format!("_{way}"))
            .collect::<Vec<_>>()
    };
    if let Some(rest) = pattern.strip_prefix('_') {
        after_underscore(rest)
    } else if pattern.starts_with('*') {
        // The wildcard stands for nothing, or starts with an underscore, or with something else.
        let mut ways = expressions(pattern.trim_start_matches('*'), is_after_underscore);
        ways.extend(after_underscore(pattern));
        ways.push(format!("[^_]{whole}"));
        ways
    } else {
        vec![whole]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_expression_can_start_with_two_underscores() {
        let subscribed = |topic: &str| of([topic].into_iter());
        assert_eq!(subscribed("__named"), ["__named"]);
        assert_eq!(subscribed("shop.*"), [r"^shop\..*$"]);
        assert_eq!(subscribed("*"), ["^$", "^[^_].*$", "^_$", "^_[^_].*$"]);
        assert_eq!(subscribed("*_s"), ["^[^_].*_s$", "^_[^_].*_s$", "^_s$"]);
        assert_eq!(subscribed("_*s"), ["^_[^_].*s$", "^_s$"]);
        assert_eq!(subscribed("__*"), [NOTHING]);
    }
}
