//! Splits a connection string, as a URL or as `keyword=value` pairs, into its settings.
//!
//! The driver has a parser too, but it refuses every TLS setting and does not say which settings
//! were left out, which is what the `PG*` variables fill in.

use percent_encoding::percent_decode_str;

/// In the order written, so a later one replaces an earlier one. `None` if the text is malformed.
pub fn split(text: &str) -> Option<Vec<(String, String)>> {
    match ["postgres://", "postgresql://"]
        .iter()
        .find_map(|scheme| text.strip_prefix(scheme))
    {
        Some(rest) => split_url(rest),
        None => split_pairs(text),
    }
}

fn split_url(rest: &str) -> Option<Vec<(String, String)>> {
    // Only the query can hold an `@` that does not end the login, so a careless password is kept whole.
    let query_at = rest
        .find('?')
        .filter(|&at| is_query(&rest[at + 1..]))
        .unwrap_or(rest.len());
    let (login, rest) = rest[..query_at]
        .rfind('@')
        .map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(split_server)
        .collect::<Option<_>>()?;
    let hosts = hosts.join(",");
    let ports = ports.join(",");

    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ];
    let parts = parts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(Some);
    let parameters = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('='));
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    parts
        .chain(parameters)
        .map(|pair| Some((decode(pair?.0)?, decode(pair?.1)?)))
        .collect()
}

fn is_query(text: &str) -> bool {
    text.split_once('=')
        .is_some_and(|(name, _)| !name.contains('@'))
}

fn split_server(server: &str) -> Option<(&str, &str)> {
    match server.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']')? {
            (host, "") => Some((host, "")),
            (host, port) => Some((host, port.strip_prefix(':')?)),
        },
        None => Some(server.split_once(':').unwrap_or((server, ""))),
    }
}

fn split_pairs(mut rest: &str) -> Option<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while !rest.trim().is_empty() {
        let (name, after) = rest.split_once('=')?;
        let quoted = after.trim_start().strip_prefix('\'');
        let mut characters = quoted.unwrap_or(after.trim_start()).chars();
        let mut value = String::new();
        loop {
            match (characters.next(), quoted) {
                (Some('\\'), _) => value.extend(characters.next()),
                (Some('\''), Some(_)) | (None, None) => break,
                (Some(character), None) if character.is_whitespace() => break,
                (Some(character), _) => value.push(character),
                (None, Some(_)) => return None,
            }
        }
        pairs.push((name.trim().to_owned(), value));
        rest = characters.as_str();
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms() {
        for (text, expected) in [
            ("postgres://", ""),
            (
                "postgresql://u:p%40%20w@db:6432/pay?sslmode=allow",
                "user=u|password=p@ w|host=db|port=6432|dbname=pay|sslmode=allow",
            ),
            ("postgres://u:a/b@c?d@db", "user=u|password=a/b@c?d|host=db"),
            (
                "postgres://[::1]:1,b/?user=me@corp",
                "host=::1,b|port=1,|user=me@corp",
            ),
            (
                "postgres://%2Frun%2Fpostgresql/pay",
                "host=/run/postgresql|dbname=pay",
            ),
            (
                r"host = db password='a \' b' options=-c\ x=1 user=''",
                "host=db|password=a ' b|options=-c x=1|user=",
            ),
        ] {
            let pairs: Vec<_> = split(text)
                .unwrap()
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            assert_eq!(pairs.join("|"), expected);
        }
        for text in [
            "db",
            "password='open",
            "postgres://[::1",
            "postgres://db?sslmode",
            "postgres://%ff",
        ] {
            assert_eq!(split(text), None, "{text}");
        }
    }
}
