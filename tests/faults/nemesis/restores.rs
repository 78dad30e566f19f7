//! A database that goes back in time, while one partition gets no new events.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::scene::Scene;
use crate::support::database::connect;
use crate::support::proxy::Proxy;
use crate::support::server::Server;

pub fn promotion(scene: &mut Scene) {
    let standby = Server::new("postgres");
    let link = Proxy::new(&scene.postgres.db.url);
    let url = standby.control_with("start", &[("COUNTERFOIL_STANDBY_OF", &link.url)]);
    link.cut();
    go_back(scene, |scene| {
        scene.postgres.server().control("kill");
        connect(&url).batch_execute("SELECT pg_promote()").unwrap();
        scene.postgres.replace_with(standby, &url);
        scene.postgres.stored_offsets()
    });
}

pub fn restore(scene: &mut Scene) {
    let backup = Server::new("postgres");
    backup.control_with(
        "create",
        &[("COUNTERFOIL_BACKUP_OF", &scene.postgres.db.url)],
    );
    go_back(scene, |scene| {
        scene.postgres.server().control("stop");
        let url = backup.control("start");
        scene.postgres.replace_with(backup, &url);
        scene.postgres.stored_offsets()
    });
}

/// Reloads every table in one transaction. No connection breaks, so only the fence can notice.
pub fn restore_in_place(scene: &mut Scene) {
    let tables = scene.postgres.db.rows(
        "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
         WHERE schemaname IN ('public', 'counterfoil') AND tablename <> 'went_back'",
    );
    let each = |statement: fn(usize, &str) -> String| {
        tables
            .iter()
            .enumerate()
            .map(|(index, table)| statement(index, table))
            .collect::<Vec<_>>()
            .join(";")
    };
    let mut session = scene.postgres.session();
    let saving =
        each(|index, table| format!("CREATE TEMPORARY TABLE saved_{index} AS TABLE ONLY {table}"));
    session
        .batch_execute(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; {saving}; COMMIT"
        ))
        .unwrap();
    let loading = each(|index, table| {
        format!("INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE saved_{index}")
    });
    // The replicas queue at the offsets, and it gives way to any that holds another table.
    let restoring = format!(
        "SET session_replication_role = replica; SET lock_timeout = '200ms';
         LOCK counterfoil.stream IN EXCLUSIVE MODE; TRUNCATE {}; {loading}",
        tables.join(", ")
    );
    go_back(scene, |scene| {
        scene.wait_until("the tables are restored", |_| {
            match session.batch_execute(&restoring) {
                Err(error)
                    if matches!(
                        error.code().map(|code| code.code()),
                        Some("55P03" | "40P01")
                    ) =>
                {
                    false
                }
                other => other.map(|()| true).unwrap(),
            }
        });
        let saved = tables
            .iter()
            .position(|table| table == "counterfoil.stream")
            .unwrap();
        let offsets = session
            .query(
                &format!("SELECT partition, next_offset FROM saved_{saved}"),
                &[],
            )
            .unwrap();
        offsets.iter().map(|row| (row.get(0), row.get(1))).collect()
    });
}

/// Lets the database get ahead of its copy on every partition, then changes over to the copy.
/// `change_over` returns the copy's offsets.
fn go_back(scene: &mut Scene, change_over: impl FnOnce(&mut Scene) -> BTreeMap<i32, i64>) {
    scene.make_progress();
    let idle = scene.rng.i32(0..scene.kafka.partitions);
    scene
        .sender
        .lock()
        .partitions
        .retain(|&partition| partition != idle);
    scene.catch_up();
    let before = scene.postgres.stored_offsets()[&idle];
    scene.wait_until("Kafka has the idle partition's offset", |scene| {
        scene
            .watcher
            .committed([idle])
            .is_some_and(|committed| committed[&idle] >= before)
    });
    scene.watcher.excuse_offsets();
    scene.writer_from(0);
    assert!(change_over(scene)[&idle] < before, "the copy lacks nothing");
    scene
        .database_proxies()
        .for_each(|proxy| proxy.point_at(&scene.postgres.address()));
    let changed_over = Instant::now();
    scene.make_progress();
    scene.recovered_in = Some(changed_over.elapsed());
    scene.sender.lock().partitions.push(idle);
}
