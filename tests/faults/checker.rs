//! Compares every row with a model that shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::database::Database;
use crate::workload::{Event, Workload};

/// The number and state of each event in the inbox, read from its bytes since it may not decode.
/// A message whose sending is in doubt is no event.
pub const INBOX: &str = r#"(SELECT substring(encode(payload, 'escape') FROM '"n":(\d+)')::bigint AS n, state
    FROM counterfoil.inbox WHERE reason <> 'unknown') AS inbox"#;
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    Lost,
    AppliedTwice,
    /// A row that no committed event accounts for.
    Phantom,
    StaleRow,
    /// A column of a merged row is not that of the newest event which carried it.
    StaleColumn,
    WrongHistory,
    /// An entity's events were not applied by their numbers, or one is held although its turn has come.
    OutOfOrder,
    /// An event was applied without a handler that the current file had.
    HandlerLeftOut,
    WrongTotal,
    GoodEventParked,
    OffsetAhead,
    /// A replica moved a stored offset backwards, which only a stale owner would.
    OffsetWentBack,
    /// A recorded gap holds records that Kafka still has.
    FalseGap,
    Unsent,
    /// At all, for `at_most_once`; otherwise under two ids.
    SentTwice,
    AuditFailed,
    MemoryGrew,
}

#[derive(Debug)]
pub struct Violation {
    pub breach: Breach,
    pub detail: String,
}

pub type Rows = BTreeMap<u64, u64>;

/// What the tables hold once each event has been applied once.
#[derive(Default)]
struct Model {
    entries: Rows,
    accounts: Rows,
    payouts: Rows,
    /// Each key's newest version, with its event's number unless that was a delete.
    states: BTreeMap<u64, (u64, Option<u64>)>,
    /// For `even` and `odd`: each key's newest version, with its event's number.
    columns: [BTreeMap<u64, (u64, u64)>; 2],
    changes: Rows,
    /// Each key and version, with its event's number unless that was a delete.
    points: BTreeMap<(u64, u64), Option<u64>>,
    parents: Rows,
    children: Rows,
    dead: Rows,
    /// Each wallet and number, with its event's number.
    moves: BTreeMap<(u64, u64), u64>,
}

impl Model {
    fn of(workload: Workload, events: u64) -> Self {
        let mut model = Self::default();
        let originals = (0..events)
            .map(|place| (place, workload.event(place)))
            .filter(|(place, (n, _))| place == n);
        for (_, (n, event)) in originals {
            match event {
                Event::Credited { account, amount } => {
                    model.entries.insert(n, 1);
                    *model.accounts.entry(account).or_default() += amount;
                }
                Event::Changed { key, version } => {
                    model.rank(key, (version, Some(n)));
                    let newest = model.columns[n as usize % 2].entry(key).or_default();
                    *newest = (version, n).max(*newest);
                    *model.changes.entry(key).or_default() += 1;
                }
                Event::Removed { key, version } => model.rank(key, (version, None)),
                Event::Approved { request } => drop(model.payouts.insert(request, 1)),
                Event::Parent { parent } => drop(model.parents.insert(parent, 1)),
                Event::Child { .. } => drop(model.children.insert(n, 1)),
                Event::Moved { wallet, number } => drop(model.moves.insert((wallet, number), n)),
                Event::Poison(_) => drop(model.dead.insert(n, 1)),
                Event::Unwanted => {}
            }
        }
        model
    }

    fn rank(&mut self, key: u64, candidate: (u64, Option<u64>)) {
        let newest = self.states.entry(key).or_insert(candidate);
        *newest = candidate.max(*newest);
        self.points.insert((key, candidate.0), candidate.1);
    }

    /// Each wallet's digest, and the events that are held behind a number that was never sent.
    fn wallets(&self) -> (Rows, Rows) {
        let mut digests = Rows::new();
        let mut applied = Rows::new();
        let mut held = Rows::new();
        for (&(wallet, number), &n) in &self.moves {
            let last = applied.entry(wallet).or_default();
            if number == *last + 1 {
                *last = number;
                let digest = digests.entry(wallet).or_default();
                *digest = (*digest * 31 + n) % 1_000_000_007;
            } else {
                held.insert(n, 1);
            }
        }
        (digests, held)
    }

    /// For each event that starts a version, the end of that; 0 for the current one.
    fn ends(&self) -> Rows {
        let end = |(&(key, version), n): (&(u64, u64), &Option<u64>)| {
            let next = self.points.range((key, version + 1)..(key + 1, 0)).next();
            Some(((*n)?, next.map_or(0, |((_, version), _)| *version)))
        };
        self.points.iter().filter_map(end).collect()
    }
}

/// `events` is how many were sent. They must all have been consumed.
pub fn check(db: &Database, workload: Workload, events: u64) -> Vec<Violation> {
    use Breach::{AppliedTwice, GoodEventParked, Lost, Phantom, StaleRow, WrongTotal};
    let model = Model::of(workload, events);
    let states = model
        .states
        .iter()
        .filter_map(|(&key, &(_, n))| Some((key, n?)))
        .collect();
    let [even, odd] = model
        .columns
        .each_ref()
        .map(|column| column.iter().map(|(&key, &(_, n))| (key, n)).collect());
    let ends = model.ends();
    let counted = [Lost, AppliedTwice, Phantom];
    let parked = format!("n, 1 FROM {INBOX} WHERE state NOT IN ('resolved', 'held')");
    let (digests, held) = model.wallets();
    let still_held = format!("n, 1 FROM {INBOX} WHERE state = 'held'");
    let tables = [
        (
            "entry",
            "n, count(*) FROM entry GROUP BY n",
            &model.entries,
            counted,
        ),
        (
            "payout",
            "request, count(*) FROM payout GROUP BY request",
            &model.payouts,
            counted,
        ),
        ("parent", "id, 1 FROM parent", &model.parents, counted),
        ("child", "id, 1 FROM child", &model.children, counted),
        (
            "account",
            "id, total FROM account",
            &model.accounts,
            [WrongTotal; 3],
        ),
        ("state", "key, n FROM state", &states, [StaleRow; 3]),
        (
            "merged.even",
            "key, even FROM merged WHERE even IS NOT NULL",
            &even,
            [Breach::StaleColumn; 3],
        ),
        (
            "merged.odd",
            "key, odd FROM merged WHERE odd IS NOT NULL",
            &odd,
            [Breach::StaleColumn; 3],
        ),
        (
            "merged.changes",
            "key, changes FROM merged",
            &model.changes,
            [WrongTotal; 3],
        ),
        (
            "past",
            "n, coalesce(until, 0) FROM past",
            &ends,
            [Breach::WrongHistory; 3],
        ),
        (
            "wallet",
            "id, digest FROM wallet",
            &digests,
            [Breach::OutOfOrder; 3],
        ),
        ("held events", &still_held, &held, [Breach::OutOfOrder; 3]),
        ("inbox", &parked, &model.dead, [Lost, Lost, GoodEventParked]),
    ];
    let read = |query: &str| -> Rows {
        let pair = |row: &String| {
            row.split_once('|')
                .map(|(key, value)| (key.parse(), value.parse()))
        };
        let rows = db.rows(&format!("SELECT {query}"));
        rows.iter()
            .filter_map(pair)
            .map(|(key, value)| (key.unwrap(), value.unwrap()))
            .collect()
    };
    tables
        .iter()
        .flat_map(|(table, query, expected, breaches)| {
            compare(table, expected, &read(query), *breaches)
        })
        .collect()
}

/// `firsts` has, for each rollout, the first event that its handler must have seen.
pub fn check_witnesses(
    db: &Database,
    workload: Workload,
    firsts: &[u64],
    events: u64,
) -> Vec<Violation> {
    let is_wanted = |&n: &u64| matches!(workload.event(n), (first, Event::Child { .. } | Event::Approved { .. }) if first == n);
    let of_rollout = |(rollout, &first): (usize, &u64)| {
        let expected = (first..events).filter(is_wanted).map(|n| (n, 1)).collect();
        let found = db.rows(&format!(
            "SELECT n FROM witness WHERE rollout = {rollout} AND n >= {first}"
        ));
        let found = found.iter().map(|n| (n.parse().unwrap(), 1)).collect();
        compare(
            "witness",
            &expected,
            &found,
            [
                Breach::HandlerLeftOut,
                Breach::AppliedTwice,
                Breach::Phantom,
            ],
        )
    };
    firsts.iter().enumerate().flat_map(of_rollout).collect()
}

/// A handler that was added later, and backfilled, must have had each credit once.
pub fn check_tally(db: &Database, workload: Workload, events: u64) -> Vec<Violation> {
    let pair = |row: &String| {
        let (n, count) = row.split_once('|').unwrap();
        (n.parse().unwrap(), count.parse().unwrap())
    };
    let found = db.rows("SELECT n, count(*) FROM tally GROUP BY 1");
    compare(
        "tally",
        &Model::of(workload, events).entries,
        &found.iter().map(pair).collect(),
        [Breach::Lost, Breach::AppliedTwice, Breach::Phantom],
    )
}

/// The breaches are those of a row that is missing, that differs, and that should not be there.
pub fn compare(
    table: &str,
    expected: &Rows,
    found: &Rows,
    [missing, differing, extra]: [Breach; 3],
) -> Vec<Violation> {
    let mut wrong: BTreeMap<Breach, Vec<String>> = BTreeMap::new();
    for key in expected.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
        let (breach, example) = match (expected.get(key), found.get(key)) {
            (Some(expected), Some(found)) if expected == found => continue,
            (Some(expected), Some(found)) => {
                (differing, format!("{key} has {found} for {expected}"))
            }
            (Some(_), None) => (missing, format!("{key} is missing")),
            (None, _) => (extra, format!("{key} is there")),
        };
        wrong.entry(breach).or_default().push(example);
    }
    let violation = |(breach, examples): (Breach, Vec<String>)| {
        let shown = examples[..examples.len().min(EXAMPLES)].join(", ");
        Violation {
            breach,
            detail: format!("{} rows of {table}: {shown}", examples.len()),
        }
    };
    wrong.into_iter().map(violation).collect()
}

#[test]
fn each_wrong_row_is_named() {
    let expected = Rows::from([(1, 1), (2, 1), (3, 1)]);
    let found = Rows::from([(1, 1), (3, 2), (4, 1)]);
    let violations = compare(
        "t",
        &expected,
        &found,
        [Breach::Lost, Breach::AppliedTwice, Breach::Phantom],
    );
    assert_eq!(
        violations
            .iter()
            .map(|violation| (violation.breach, violation.detail.as_str()))
            .collect::<Vec<_>>(),
        [
            (Breach::Lost, "1 rows of t: 2 is missing"),
            (Breach::AppliedTwice, "1 rows of t: 3 has 2 for 1"),
            (Breach::Phantom, "1 rows of t: 4 is there")
        ]
    );
}
