//! A Postgres that is down, or refuses to work.

use std::time::Duration;

use crate::replica::Replica;
use crate::scene::{MAX_POLL_INTERVAL, Scene};

pub fn postgres_restart(scene: &mut Scene) {
    outage(scene, "shutdown");
}

pub fn postgres_kill(scene: &mut Scene) {
    outage(scene, "kill");
}

fn outage(scene: &mut Scene, action: &str) {
    scene.postgres.server().control(action);
    scene.wait_for_pause("database_unavailable");
    scene.postgres.server().control("start");
    scene.postgres.db.reconnect();
}

pub fn ended_backends(scene: &mut Scene) {
    // Just after another fault there may be none yet.
    scene.wait_until("a replica's session is ended", |scene| {
        scene.postgres.end_sessions() > 0
    });
}

/// A rival takes the last lock of a replica's transaction, and then asks for its first.
pub fn deadlock(scene: &mut Scene) {
    let deadlocks = |scene: &Scene| {
        scene
            .replicas
            .iter()
            .flat_map(|it| it.series("deadlocks_total", ""))
            .sum::<f64>()
    };
    let before = deadlocks(scene);
    scene.wait_until("a replica is a deadlock's victim", |scene| {
        let mut rival = scene.postgres.session();
        if rival
            .batch_execute(
                "BEGIN; SET LOCAL deadlock_timeout = '500ms'; LOCK counterfoil.batch IN SHARE MODE",
            )
            .is_ok()
        {
            scene.wait_until("a replica waits", |scene| {
                !scene
                    .postgres
                    .writers_of("counterfoil.batch", false)
                    .is_empty()
            });
            // Postgres may choose the rival instead.
            let _ = rival.batch_execute("LOCK counterfoil.stream IN SHARE MODE");
        }
        deadlocks(scene) > before
    });
}

pub fn long_lock(scene: &mut Scene) {
    let mut holder = scene.postgres.session();
    holder
        .batch_execute("BEGIN; LOCK account IN SHARE MODE")
        .unwrap();
    scene.wait_until("a replica waits", |scene| {
        !scene.postgres.writers_of("account", false).is_empty()
    });
    if scene.rng.u8(..4) == 0 {
        scene.wait_for_pause("database_busy");
    } else {
        std::thread::sleep(MAX_POLL_INTERVAL + Duration::from_millis(500));
    }
}

pub fn too_many_connections(scene: &mut Scene) {
    refuse_sessions(
        scene,
        "CONNECTION LIMIT 0",
        "database_resources",
        "CONNECTION LIMIT -1",
    );
}

pub fn read_only(scene: &mut Scene) {
    let set = "SET default_transaction_read_only = on";
    let reset = "RESET default_transaction_read_only";
    refuse_sessions(scene, set, "database_read_only", reset);
}

fn refuse_sessions(scene: &mut Scene, fault: &str, reason: &str, repair: &str) {
    let role = scene.postgres.role().to_owned();
    scene.postgres.db.run(&format!("ALTER ROLE {role} {fault}"));
    scene.postgres.end_sessions();
    scene.wait_for_pause(reason);
    scene.linger(200);
    scene
        .postgres
        .db
        .run(&format!("ALTER ROLE {role} {repair}"));
}

pub fn revoked_privilege(scene: &mut Scene) {
    let role = scene.postgres.role().to_owned();
    let table = scene.rng.choice(["entry", "state", "counterfoil.receipt"]);
    let table = table.unwrap();
    // One that is still starting would refuse to, as it does for any file that does not fit.
    scene.wait_until("every replica has started", |scene| {
        scene.replicas.iter().all(Replica::has_started)
    });
    scene
        .postgres
        .db
        .run(&format!("REVOKE INSERT ON {table} FROM {role}"));
    // A table that is looked over at that moment is reported as one that does not fit.
    scene.wait_until("a replica is paused for it", |scene| {
        scene
            .replicas
            .iter()
            .any(|it| it.is_paused("database_access") || it.is_paused("schema_mismatch"))
    });
    scene.linger(200);
    scene
        .postgres
        .db
        .run(&format!("GRANT INSERT ON {table} TO {role}"));
}

/// Puts `/dev/full` in place of an empty table's file, so that the kernel refuses its next page
/// with ENOSPC. Unlike a small file system, that needs no privileges.
pub fn full_disk(scene: &mut Scene) {
    let mut session = scene.postgres.session();
    let emptying = "BEGIN; LOCK ONLY entry; INSERT INTO older_entry SELECT * FROM ONLY entry; TRUNCATE ONLY entry";
    session.batch_execute(emptying).unwrap();
    let path = "SELECT current_setting('data_directory') || '/' || pg_relation_filepath('entry')";
    let path: String = session.query_one(path, &[]).unwrap().get(0);
    let aside = format!("{path}.aside");
    std::fs::rename(&path, &aside).unwrap();
    std::os::unix::fs::symlink("/dev/full", &path).unwrap();
    session.batch_execute("COMMIT").unwrap();
    scene.wait_for_pause("database_resources");
    scene.linger(500);
    session.batch_execute("BEGIN; LOCK ONLY entry").unwrap();
    std::fs::rename(&aside, &path).unwrap();
    // A new file, since sessions keep the old one open.
    session
        .batch_execute("TRUNCATE ONLY entry; COMMIT")
        .unwrap();
}
