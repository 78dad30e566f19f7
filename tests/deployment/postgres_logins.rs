//! Connections to a Postgres that demands TLS, passwords and certificates.

use std::process::Command;

use crate::support::database::Database;
use crate::support::secure::{Keys, PASSWORD, SecurePostgres};
use crate::support::topic::Topic;
use crate::tools::finish;
use crate::world::{ADD, Finished, Pipeline, Process, World, events};

const MODES: [&str; 6] = [
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];

#[derive(Debug, PartialEq, Clone, Copy)]
enum Got {
    Refused,
    Plain,
    Encrypted,
}

struct Rig {
    world: World,
    postgres: SecurePostgres,
    keys: Keys,
}

impl Rig {
    fn new() -> Self {
        let keys = Keys::new();
        let postgres = keys.postgres();
        Self {
            world: World::on(Database::on(&postgres.open), Topic::new(1)),
            postgres,
            keys,
        }
    }

    /// Runs both Counterfoil and psql with the settings, requires that the server saw the same of
    /// both, and returns that with what Counterfoil said. `KEYS` and `PORT` are filled in.
    #[track_caller]
    fn connect(&self, url: &str, variables: &[(&str, &str)]) -> (Got, String) {
        let fill = |text: &str| {
            text.replace("KEYS/", &self.keys.path(""))
                .replace("PORT", &self.postgres.port.to_string())
        };
        let url = fill(url);
        let home = self.keys.path("home");
        let file = self.world.write(&Pipeline {
            url: url.clone(),
            ..self.world.pipeline(ADD)
        });
        let attempt = |program: &str, arguments: &[&str]| {
            let name = format!("try{}", fastrand::u64(..));
            let mut command = Command::new(program);
            command.env_clear().envs([
                ("PGAPPNAME", &name),
                ("HOME", &home),
                ("PGDATABASE", &self.world.db.name),
            ]);
            let finished = finish(
                command
                    .envs(variables.iter().map(|(name, value)| (name, fill(value))))
                    .args(arguments),
                "",
            );
            let log =
                std::fs::read_to_string(self.postgres.server.folder.join("data/log")).unwrap();
            let got = match log.lines().rfind(|line| line.contains(&name)) {
                _ if finished.code != Some(0) => Got::Refused,
                line if line.unwrap().contains("SSL enabled") => Got::Encrypted,
                _ => Got::Plain,
            };
            (got, finished.stdout + &finished.stderr)
        };
        let (ours, said) = attempt(
            env!("CARGO_BIN_EXE_counterfoil"),
            &["migrate", &file, "--log-level=debug"],
        );
        let (libpq, libpq_said) = attempt(&self.keys.path("psql"), &["-Xw", "-c", "SELECT", &url]);
        assert_eq!(ours, libpq, "{url} {variables:?}\n{said}{libpq_said}");
        assert!(!said.contains(PASSWORD), "{said}");
        (ours, said)
    }
}

#[test]
#[ignore = "starts a server"]
fn every_sslmode_does_what_libpq_does() {
    let rig = Rig::new();
    let mut seen = Vec::new();
    for mode in MODES {
        for role in ["either", "encrypted", "plain"] {
            for (host, ca) in [
                ("localhost", ""),
                ("localhost", "ca"),
                ("localhost", "other-ca"),
                ("127.0.0.1", "ca"),
            ] {
                let root = if ca.is_empty() {
                    String::new()
                } else {
                    format!("&sslrootcert=KEYS/{ca}.crt")
                };
                let (got, _) = rig.connect(
                    &format!("postgres://{role}:{PASSWORD}@{host}:PORT?sslmode={mode}{root}"),
                    &[],
                );
                seen.extend((role == "either").then_some(got));
            }
        }
    }
    use Got::{Encrypted, Plain, Refused};
    // With no CA, the right one, a wrong one, and a wrong name.
    let expected = [
        [Plain; 4],
        [Plain; 4],
        [Encrypted, Encrypted, Plain, Encrypted],
        [Encrypted, Encrypted, Refused, Encrypted],
        [Refused, Encrypted, Refused, Encrypted],
        [Refused, Encrypted, Refused, Refused],
    ];
    assert_eq!(seen, expected.concat());
}

#[test]
#[ignore = "starts a server"]
fn certificates_variables_and_sockets_do_what_they_do_in_libpq() {
    use Got::{Encrypted, Plain, Refused};
    use std::os::unix::fs::PermissionsExt;
    let rig = Rig::new();
    let private =
        |path| std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600)).unwrap();
    private(rig.keys.write(
        "passfile",
        format!(
            "localhost:*:*:other:wrong\n*:{}:*:either:{PASSWORD}",
            rig.postgres.port
        ),
    ));
    let verified = "host=localhost port=PORT sslmode=verify-full sslrootcert=KEYS/ca.crt";
    for (settings, expected, complaint) in [
        (
            "user=certified sslcert=KEYS/client.crt sslkey=KEYS/client.key",
            Encrypted,
            "",
        ),
        (
            "user=certified sslcert=KEYS/client.crt sslkey=KEYS/locked.key sslpassword=hunter2",
            Encrypted,
            "",
        ),
        (
            "user=certified sslcert=KEYS/client.crt sslkey=KEYS/locked.key sslpassword=hunter22",
            Refused,
            "locked.key as sslkey",
        ),
        (
            "user=certified sslcert=KEYS/client.crt sslkey=KEYS/stranger.key",
            Refused,
            "stranger.key as sslkey",
        ),
        // With TLS 1.3 the server's alert can be lost to the reset that follows it.
        (
            "user=certified sslcert=KEYS/stranger.crt sslkey=KEYS/stranger.key",
            Refused,
            "",
        ),
        (
            "user=certified sslcert=KEYS/stranger.crt sslkey=KEYS/stranger.key ssl_max_protocol_version=TLSv1.2",
            Refused,
            "correct the credentials",
        ),
        ("user=certified", Refused, "client certificate"),
        (
            "user=either password=hunter2 channel_binding=require",
            Encrypted,
            "",
        ),
        ("user=either password=hunter22", Refused, "28P01"),
        ("user=either", Refused, "correct the credentials"),
        ("user=either passfile=KEYS/passfile", Encrypted, ""),
        (
            "user=postgres sslrootcert=KEYS/other-ca.crt",
            Refused,
            "certificate verify failed",
        ),
        (
            "user=postgres sslrootcert=KEYS/absent.crt",
            Refused,
            "absent.crt",
        ),
        (
            "user=postgres sslrootcert=KEYS/hba.conf",
            Refused,
            "hba.conf as sslrootcert",
        ),
        ("user=postgres host=127.0.0.1", Refused, "mismatch"),
        (
            "user=postgres host=wrong.invalid hostaddr=127.0.0.1",
            Refused,
            "hostname mismatch",
        ),
        ("user=postgres hostaddr=127.0.0.1", Encrypted, ""),
        ("user=postgres sslcrl=KEYS/empty.crl", Encrypted, ""),
        ("user=postgres sslcrl=KEYS/revoked.crl", Refused, "revoked"),
        (
            "user=postgres ssl_max_protocol_version=TLSv1.2",
            Encrypted,
            "",
        ),
        ("user=local password=hunter2 host=KEYS/socket", Plain, ""),
        ("user=postgres host=KEYS/absent,localhost", Encrypted, ""),
    ] {
        let (got, said) = rig.connect(&format!("{verified} {settings}"), &[]);
        assert!(
            got == expected && said.contains(complaint),
            "{settings}: {got:?}: {said}"
        );
    }

    let mut variables = vec![
        ("PGHOST", "localhost"),
        ("PGPORT", "PORT"),
        ("PGUSER", "either"),
        ("PGPASSWORD", PASSWORD),
    ];
    variables.extend([
        ("PGSSLMODE", "verify-full"),
        ("PGSSLROOTCERT", "KEYS/ca.crt"),
    ]);
    assert_eq!(rig.connect("postgres://", &variables).0, Encrypted);
    assert_eq!(rig.connect("postgres://127.0.0.1", &variables).0, Refused);
    assert_eq!(
        rig.connect("postgres://?sslmode=disable", &variables).0,
        Plain
    );
    assert_eq!(
        rig.connect("postgres://local@?host=KEYS/socket", &variables)
            .0,
        Plain
    );

    std::fs::create_dir_all(rig.keys.path("home/.postgresql")).unwrap();
    for (from, to) in [
        ("ca.crt", "root.crt"),
        ("client.crt", "postgresql.crt"),
        ("client.key", "postgresql.key"),
    ] {
        private(rig.keys.copy(from, &format!("home/.postgresql/{to}")));
    }
    assert_eq!(
        rig.connect(
            "postgres://certified@localhost:PORT?sslmode=verify-full",
            &[]
        )
        .0,
        Encrypted
    );

    // OpenSSL takes the public CAs from this variable, and a private CA must replace them.
    let public = |roots: &str| {
        let url = format!(
            "postgres://postgres@localhost:{}?sslmode=verify-full&sslrootcert={roots}",
            rig.postgres.port
        );
        let file = rig.world.write(&Pipeline {
            url,
            ..rig.world.pipeline(ADD)
        });
        Process::start_with(
            &["migrate", &file],
            &[("SSL_CERT_FILE", &rig.keys.path("ca.crt"))],
        )
        .finish()
        .code
    };
    assert_eq!(
        (public("system"), public(&rig.keys.path("other-ca.crt"))),
        (Some(0), Some(1))
    );
}

#[test]
#[ignore = "starts a server"]
fn rotated_files_are_used_at_the_next_connection() {
    let Rig {
        world,
        postgres,
        keys,
    } = &Rig::new();
    let [ca, certificate, key] = [
        ("ca.crt", "root"),
        ("client.crt", "crt"),
        ("client.key", "key"),
    ]
    .map(|(from, to)| keys.copy(from, to));
    let url = |role| {
        let port = postgres.port;
        let name = &world.db.name;
        format!(
            "postgres://{role}@localhost:{port}/{name}?sslmode=verify-full&sslrootcert={ca}&sslcert={certificate}&sslkey={key}\n"
        )
    };
    let files = format!(
        "{{ url: {{ file: {} }}, password: {{ file: {} }} }}",
        keys.write("url", url("encrypted")),
        keys.write("password", PASSWORD)
    );
    let file = std::fs::read_to_string(world.write(&Pipeline {
        url: "URL".into(),
        ..world.pipeline(ADD)
    }))
    .unwrap();
    let file = world.write_text(&file.replace("{ url: 'URL' }", &files));
    let process = Process::start(&[
        "run",
        &file,
        "--listen=127.0.0.1:0",
        "--json",
        "--log-level=debug",
    ]);

    let mut sent = 0;
    let mut shown = String::new();
    let mut survives = |spoil: &dyn Fn(), mend: &dyn Fn()| {
        world.topic.send(events(sent..sent + 10));
        world.wait_for_total(sent + 10);
        spoil();
        world
            .db
            .run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'counterfoil%'");
        world.topic.send(events(sent + 10..sent + 20));
        process.wait_for_pause("database_access");
        shown += &process.get("/metrics").1;
        mend();
        sent += 20;
        world.wait_for_total(sent);
        process.wait_for_no_pause();
    };
    survives(
        &|| {
            world
                .db
                .run("ALTER ROLE encrypted PASSWORD 'hunter2 again'")
        },
        &|| drop(keys.write("password", "hunter2 again\n")),
    );
    survives(&|| drop(keys.copy("other-ca.crt", "root")), &|| {
        drop(keys.copy("ca.crt", "root"))
    });
    survives(&|| world.db.run("ALTER ROLE encrypted NOLOGIN"), &|| {
        drop(keys.write("url", url("certified")))
    });
    survives(&|| drop(keys.copy("renewed.crt", "crt")), &|| {
        drop(keys.copy("renewed.key", "key"))
    });
    process.signal("TERM");
    let Finished {
        code,
        stdout,
        stderr,
    } = process.finish();
    assert_eq!(code, Some(0));
    assert!(![shown, stdout, stderr].concat().contains(PASSWORD));
}

#[test]
fn a_mode_that_needs_tls_never_goes_on_without_it() {
    let world = World::new(1);
    let keys = Keys::new();
    for mode in MODES {
        // The other CA's, so that a server that does offer TLS is refused too.
        let url = format!(
            "{}&sslmode={mode}&sslrootcert={}",
            world.db.url,
            keys.path("other-ca.crt")
        );
        let migrated = world.command(
            &["migrate"],
            &Pipeline {
                url,
                ..world.pipeline(ADD)
            },
            &[],
        );
        match mode {
            "disable" | "allow" | "prefer" => {
                assert_eq!(migrated.code, Some(0), "{}", migrated.stderr)
            }
            _ => migrated.assert_fails(1, &["TLS"]),
        }
    }
}
