//! A broker and a database that offer TLS. They are started at the first heat that needs them and
//! then kept, since a broker that has just started encrypts slowly.

use crate::support::database::Database;
use crate::support::secure::{Keys, PASSWORD, SecureKafka, SecurePostgres};
use crate::support::topic::Topic;

thread_local! {
    static SERVERS: (SecurePostgres, SecureKafka, Keys) = {
        let keys = Keys::new();
        (keys.postgres(), keys.kafka(), keys)
    };
}

pub fn database_and_topic(partitions: i32) -> (Database, Topic) {
    SERVERS.with(|(postgres, kafka, _)| {
        (
            Database::on(&postgres.open),
            Topic::on(&kafka.open, partitions),
        )
    })
}

/// The database's URL and the members of `kafka`, with both servers verified.
pub fn settings(Database { name, .. }: &Database) -> (String, String) {
    SERVERS.with(|(postgres, kafka, keys)| {
        let port = postgres.port;
        let tls_port = kafka.tls_port;
        let ca = keys.path("ca.crt");
        (
            format!("postgres://encrypted:{PASSWORD}@localhost:{port}/{name}?sslmode=verify-full&sslrootcert={ca}"),
            format!("brokers: 'localhost:{tls_port}', properties: {{ security.protocol: ssl, ssl.ca.location: {ca} }}"),
        )
    })
}
