//! A database of one's own on the real Postgres.

use std::cell::RefCell;

use postgres::{Client, NoTls, SimpleQueryMessage};

pub struct Database {
    pub name: String,
    pub url: String,
    server_url: String,
    client: RefCell<Client>,
}

pub fn connect(url: &str) -> Client {
    Client::connect(url, NoTls).expect("Postgres should accept a connection")
}

impl Database {
    pub fn new() -> Self {
        Self::on(
            &std::env::var("COUNTERFOIL_TEST_DATABASE_URL")
                .expect("run this through scripts/test, or set COUNTERFOIL_TEST_DATABASE_URL"),
        )
    }

    pub fn on(server_url: &str) -> Self {
        let name = format!("counterfoil_{:012x}", fastrand::u64(..1 << 48));
        connect(server_url)
            .batch_execute(&format!("CREATE DATABASE {name}"))
            .unwrap();
        let url = format!(
            "{server_url}{}dbname={name}",
            if server_url.contains('?') { '&' } else { '?' }
        );
        Self {
            client: RefCell::new(connect(&url)),
            name,
            url,
            server_url: server_url.to_owned(),
        }
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    /// Each row as text, its columns joined by `|`.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let messages = match self.client.borrow_mut().simple_query(sql) {
            Ok(messages) => messages,
            Err(error) => panic!("{sql}: {error:?}"),
        };
        let text = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|index| row.get(index).unwrap_or("NULL"))
                    .collect::<Vec<_>>()
                    .join("|"),
            ),
            _ => None,
        };
        messages.iter().filter_map(text).collect()
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.rows(sql)[0].parse().unwrap_or(0)
    }

    /// After its server has restarted.
    pub fn reconnect(&self) {
        self.client.replace(connect(&self.url));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Ok(mut server) = Client::connect(&self.server_url, NoTls) {
            let _ = server.batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
        }
    }
}
