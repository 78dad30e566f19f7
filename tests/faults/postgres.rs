//! The round's database, and the ordinary role as which the replicas use it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use postgres::Client;

use crate::support::database::{Database, connect};
use crate::support::proxy::address_of;
use crate::support::server::Server;

pub const STORED_OFFSETS: &str = "SELECT partition, next_offset FROM counterfoil.offsets";

/// Sampling could miss an offset that a stale owner sets back for a moment. A trigger cannot.
const WATCH_OFFSETS: &str = "
    CREATE TABLE went_back (what text);
    GRANT INSERT ON went_back TO PUBLIC;
    CREATE FUNCTION note_going_back() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.went_back VALUES (format('%s moved partition %s from %s to %s',
            current_setting('application_name'), OLD.partition, OLD.next_offset, NEW.next_offset));
        RETURN NULL;
    END $$;
    CREATE TRIGGER went_back AFTER UPDATE ON counterfoil.stream FOR EACH ROW
    WHEN (NEW.next_offset < OLD.next_offset AND current_setting('application_name') LIKE 'replica%')
    EXECUTE FUNCTION note_going_back()";

pub struct Postgres {
    /// A superuser's connection.
    pub db: Database,
    /// Follows a failover, for other threads.
    pub current_url: Arc<Mutex<String>>,
    /// `None` on the server that other tests share.
    server: Option<Server>,
}

impl Postgres {
    pub fn new(has_own_server: bool, tables: &str) -> Self {
        let server = has_own_server.then(|| Server::new("postgres"));
        let db = server.as_ref().map_or_else(Database::new, |server| {
            Database::on(&server.control("start"))
        });
        let name = &db.name;
        db.run(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{name}'; ALTER ROLE {name} SET deadlock_timeout = '300ms';
             GRANT CREATE ON DATABASE {name} TO {name}; {tables}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}"
        ));
        Self {
            current_url: Arc::new(Mutex::new(db.url.clone())),
            db,
            server,
        }
    }

    /// Once the ledger is there.
    pub fn watch_offsets(&self) {
        self.db.run(WATCH_OFFSETS);
    }

    /// The role has its database's name.
    pub fn role(&self) -> &str {
        &self.db.name
    }

    pub fn address(&self) -> String {
        address_of(&self.db.url)
    }

    pub fn url_for(&self, application: &str, address: &str) -> String {
        format!(
            "postgres://{0}:{0}@{address}/{0}?application_name={application}",
            self.role()
        )
    }

    pub fn server(&self) -> &Server {
        self.server
            .as_ref()
            .expect("this fault needs a server of its own")
    }

    /// Goes on with this running server, and removes the current one.
    pub fn replace_with(&mut self, server: Server, url: &str) {
        self.db.url = self.db.url.replace(&self.address(), &address_of(url));
        self.db.reconnect();
        self.current_url.lock().unwrap().clone_from(&self.db.url);
        self.server = Some(server);
    }

    pub fn session(&self) -> Client {
        connect(&self.db.url)
    }

    pub fn stored_offsets(&self) -> BTreeMap<i32, i64> {
        let rows = self.db.rows(STORED_OFFSETS);
        let pairs = rows.iter().filter_map(|row| row.split_once('|'));
        pairs
            .map(|(partition, offset)| (partition.parse().unwrap(), offset.parse().unwrap()))
            .collect()
    }

    /// The replicas that hold a lock for writing to the table, or wait for one.
    pub fn writers_of(&self, table: &str, is_granted: bool) -> Vec<String> {
        self.db.rows(&format!(
            "SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE datname = current_database() AND application_name LIKE 'replica%'
               AND relation = '{table}'::regclass AND mode = 'RowExclusiveLock' AND granted = {is_granted} ORDER BY 1"
        ))
    }

    /// Returns how many there were.
    pub fn end_sessions(&self) -> usize {
        let sessions = format!("FROM pg_stat_activity WHERE usename = '{}'", self.role());
        self.db
            .rows(&format!("SELECT pg_terminate_backend(pid) {sessions}"))
            .len()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let (None, Ok(mut client)) =
            (&self.server, Client::connect(&self.db.url, postgres::NoTls))
        {
            let _ = client.batch_execute(&format!(
                "DROP OWNED BY {0} CASCADE; DROP ROLE {0}",
                self.role()
            ));
        }
    }
}
