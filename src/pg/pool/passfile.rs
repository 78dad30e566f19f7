//! Finds a password in a file of `host:port:database:user:password` lines, such as `~/.pgpass`.

use std::path::Path;

use crate::config::libpq::Server;
use crate::config::read_saved;

/// A file that cannot be read holds no password, and the server then says that one is missing.
pub fn look_up(path: &Path, server: &Server, login: &tokio_postgres::Config) -> Option<String> {
    let text = String::from_utf8(read_saved(path, 1 << 20).ok()??).ok()?;
    let user = login
        .get_user()
        .map(str::to_owned)
        .or_else(|| whoami::username().ok())?;
    let port = server.port.to_string();
    let database = login.get_dbname().unwrap_or(&user);
    find(&text, [&server.host, &port, database, &user]).or_else(|| {
        find(&text, ["localhost", &port, database, &user]).filter(|_| server.is_socket())
    })
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| {
            let fields = fields(line);
            let matches = fields
                .iter()
                .zip(wanted)
                .all(|(field, wanted)| field == "*" || field == wanted);
            fields.into_iter().nth(4).filter(|_| matches)
        })
}

fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_wins() {
        let text = "#*:*:*:*:comment\n*:*\ndb:5432:pay:other:no\n\\:\\:1:*:*:me:six\r\n*:5432:*:me:a\\:b\\\\\n*:*:*:me:last";
        let find = |host, port, user| super::find(text, [host, port, "pay", user]);
        assert_eq!(find("db", "5432", "me").unwrap(), "a:b\\");
        assert_eq!(find("::1", "5432", "me").unwrap(), "six");
        assert_eq!(find("db", "6432", "me").unwrap(), "last");
        assert_eq!(find("db", "5432", "you"), None);
    }
}
