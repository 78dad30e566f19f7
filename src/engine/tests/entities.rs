//! An entity's events must apply in their order, whatever the order in which they come, the
//! repeats, the batches and the race between two writers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::database::Database;
use super::rig::Rig;

const SEEDS: std::ops::Range<u64> = 0..8;

const TABLES: &str = "
    CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL CHECK (balance >= 0), trail text NOT NULL);
    CREATE TABLE latest (id int PRIMARY KEY, number int);
    INSERT INTO account SELECT id, 0, '' FROM generate_series(0, 99) AS id";

/// Each depends on order: the first by its trail and its CHECK, the second since it has no rank.
const HANDLERS: &str = "
breaker: false
handlers:
  - name: move
    types: [Moved]
    values: { id: $.account, number: { from: $.number, type: int }, amount: $.amount }
    sql: UPDATE SCHEMA.account SET balance = balance + :amount, trail = trail || ' ' || :number WHERE id = :id
  - { name: latest, types: [Moved], values: { id: $.account, number: $.number }, key: [id], upsert: SCHEMA.latest }";

#[derive(Clone, Copy)]
enum Deed {
    Move(i64),
    Unreadable,
    Unwanted,
}

#[derive(Clone, Copy)]
struct Event {
    account: usize,
    number: i64,
    deed: Deed,
}

/// One account, given its events one at a time.
#[derive(Default)]
struct Model {
    balance: i64,
    trail: Vec<i64>,
    failed: usize,
    held: usize,
}

impl Event {
    fn body(&self) -> String {
        let Self {
            account, number, ..
        } = self;
        let (kind, amount) = match self.deed {
            Deed::Move(amount) => ("Moved", amount.to_string()),
            Deed::Unreadable => ("Moved", "[]".to_owned()),
            Deed::Unwanted => ("Noted", "0".to_owned()),
        };
        format!(
            r#"{{"id":"{account}/{number}","type":"{kind}","account":{account},"number":{number},"amount":{amount}}}"#
        )
    }
}

impl Model {
    /// `events` are in the order in which they must apply. The first `discarded` failures hold no one.
    fn of<'a>(
        events: impl Iterator<Item = &'a Event>,
        is_numbered: bool,
        mut discarded: usize,
    ) -> Self {
        let mut model = Self::default();
        let mut has_gap = false;
        for (event, expected) in events.zip(1..) {
            has_gap |= is_numbered && event.number != expected;
            match event.deed {
                Deed::Unwanted if !is_numbered => {}
                _ if has_gap || model.failed > 0 => model.held += 1,
                Deed::Unwanted => {}
                Deed::Move(amount) if model.balance + amount >= 0 => {
                    model.balance += amount;
                    model.trail.push(event.number);
                }
                _ if discarded > 0 => discarded -= 1,
                _ => model.failed += 1,
            }
        }
        model
    }

    fn row(&self, account: usize) -> String {
        let trail: String = self
            .trail
            .iter()
            .map(|number| format!(" {number}"))
            .collect();
        let latest = self.trail.last().map_or("NULL".to_owned(), i64::to_string);
        format!(
            "{account}|{}|{trail}|{latest}|{}|{}",
            self.balance, self.failed, self.held
        )
    }
}

fn draw(random: &mut Rng) -> Vec<Event> {
    let mut events = Vec::new();
    for account in 0..random.usize(1..25) {
        for number in 1..=random.i64(1..30) {
            let deed = match random.u8(..100) {
                0..2 => continue,
                2..4 => Deed::Unreadable,
                4..14 => Deed::Unwanted,
                _ => Deed::Move(random.i64(-6..10)),
            };
            events.push(Event {
                account,
                number,
                deed,
            });
        }
    }
    events
}

fn deliver(rig: &mut Rig, events: &[Event], random: &mut Rng) {
    for batch in events.chunks([3, 20, 90, 1000][random.usize(..4)]) {
        rig.apply(batch.iter().map(Event::body)).unwrap();
    }
}

fn shuffled_with_repeats(events: &[Event], random: &mut Rng) -> Vec<Event> {
    let mut stream = events.to_vec();
    random.shuffle(&mut stream);
    stream.extend_from_within(..stream.len() / 4);
    random.shuffle(&mut stream);
    stream
}

fn rigs(database: &Database, name: &str, order: &str, handlers: &str) -> [Rig; 2] {
    database.run(&format!(
        "CREATE SCHEMA {name}; SET search_path = {name}; {TABLES}"
    ));
    let event = "id: $.id, type: $.type, entity: $.account, sequence: $.number";
    let file = format!(
        "sources: [{{ name: main, kafka: {{ topics: [t] }}, event: {{ {event} }}, order: {order} }}]{handlers}"
    );
    [0, 1].map(|partition| {
        Rig::on_partition(database, name, &file.replace("SCHEMA", name), partition)
    })
}

fn assert_in_order(database: &Database, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let is_numbered = !seed.is_multiple_of(3);
    let name = format!("entities{seed}");
    let mut rigs = rigs(
        database,
        &name,
        if is_numbered { "sequence" } else { "arrival" },
        HANDLERS,
    );
    let mut events = draw(&mut random);
    if is_numbered {
        // The writers share a third of the events.
        let all = shuffled_with_repeats(&events, &mut random);
        let third = all.len() / 3;
        std::thread::scope(|scope| {
            for (rig, share) in rigs.iter_mut().zip([&all[..2 * third], &all[third..]]) {
                let mut random = random.fork();
                scope.spawn(move || deliver(rig, share, &mut random));
            }
        });
    } else {
        random.shuffle(&mut events);
        let mut stream = events.clone();
        for _ in 0..events.len() / 4 {
            let first = random.usize(..stream.len());
            stream.insert(random.usize(first + 1..=stream.len()), stream[first]);
        }
        deliver(&mut rigs[0], &stream, &mut random);
    }

    let mut accounts: BTreeMap<usize, Vec<&Event>> = BTreeMap::new();
    events
        .iter()
        .for_each(|event| accounts.entry(event.account).or_default().push(event));
    // A repeat gets a row of its own if it comes while another writer is trying its event.
    let found = format!(
        "SELECT a.id, balance, trail, number,
                count(DISTINCT receipt_key) FILTER (WHERE state = 'dead'),
                count(DISTINCT receipt_key) FILTER (WHERE state = 'held')
         FROM {name}.account a LEFT JOIN {name}.latest USING (id) LEFT JOIN counterfoil.inbox ON pipeline = '{name}' AND entity_name = a.id::text
         GROUP BY 1, 4 HAVING a.id IN ({}) ORDER BY 1",
        accounts.keys().map(usize::to_string).collect::<Vec<_>>().join(", ")
    );
    for discarded in 0..4 {
        let model = |(&account, own): (&usize, &Vec<&Event>)| {
            (
                account,
                Model::of(own.iter().copied(), is_numbered, discarded),
            )
        };
        let models: Vec<_> = accounts.iter().map(model).collect();
        let expected: Vec<String> = models
            .iter()
            .map(|(account, model)| model.row(*account))
            .collect();
        assert_eq!(
            database.rows(&found),
            expected,
            "seed {seed}, after {discarded} discards"
        );
        let held = database.number(&format!(
            "SELECT count(*) FROM counterfoil.inbox WHERE pipeline = '{name}' AND state = 'held'"
        ));
        let counted = database.number(&format!(
            "SELECT held FROM counterfoil.pipeline WHERE name = '{name}'"
        ));
        assert_eq!(counted, held, "seed {seed}");

        // Two replicas release the same entities.
        let released = rigs[0].discard_failures();
        std::thread::scope(|scope| {
            for rig in &mut rigs {
                scope.spawn(|| rig.release(&released));
            }
        });
        // As a replica does for what is left behind, since each may have given way to the other.
        rigs[0].release(&released);
    }
}

#[test]
fn any_delivery_ends_in_the_models_rows() {
    let database = Database::new();
    SEEDS.for_each(|seed| assert_in_order(&database, seed));
}

#[test]
#[ignore = "slow"]
fn any_delivery_ends_in_the_models_rows_for_more_streams() {
    let database = Database::new();
    (SEEDS.end..SEEDS.end + 40).for_each(|seed| assert_in_order(&database, seed));
}

#[track_caller]
fn wait_for_backend(database: &Database, condition: &str) {
    let started = Instant::now();
    let sql = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
    );
    while database.number(&sql) == 0 {
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "no backend has {condition}"
        );
        std::thread::yield_now();
    }
}

#[test]
fn an_event_that_comes_while_its_predecessor_commits_elsewhere_follows_it() {
    for (order, amount, expected) in [
        ("sequence", 5, "4| 1 2|0"),
        ("arrival", 5, "4| 1 2|0"),
        ("arrival", -5, "0||1"),
    ] {
        let database = Database::new();
        database.run(
            "CREATE TABLE gate ();
             CREATE FUNCTION pass() RETURNS void LANGUAGE plpgsql AS
                 'BEGIN WHILE NOT EXISTS (TABLE public.gate) LOOP PERFORM pg_sleep(0.01); END LOOP; END'",
        );
        let gated = HANDLERS.replace(
            "handlers:",
            "handlers:\n  - { name: gate, sql: SELECT public.pass() }",
        );
        let [mut first, mut second] = rigs(&database, "race", order, &gated);
        let event = |number, amount| {
            [Event {
                account: 1,
                number,
                deed: Deed::Move(amount),
            }
            .body()]
        };
        // The first fails before its transaction, so that it is parked while it has the entity.
        let blocker = Event {
            account: 1,
            number: 1,
            deed: Deed::Unreadable,
        }
        .body();
        let of_another = Event {
            account: 2,
            number: 1,
            deed: Deed::Move(1),
        }
        .body();
        let opening = if amount > 0 {
            event(1, amount).to_vec()
        } else {
            vec![blocker, of_another]
        };
        std::thread::scope(|scope| {
            scope.spawn(|| first.apply(opening).unwrap());
            wait_for_backend(&database, "wait_event = 'PgSleep'");
            scope.spawn(|| second.apply(event(2, -1)).unwrap());
            wait_for_backend(&database, "wait_event_type = 'Lock'");
            database.run("INSERT INTO public.gate DEFAULT VALUES");
        });
        let found = "SELECT balance, trail, (SELECT count(*) FROM counterfoil.inbox WHERE state = 'held') FROM race.account WHERE id = 1";
        assert_eq!(database.rows(found), [expected], "{order}");
    }
}
