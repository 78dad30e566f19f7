//! Cuts the journal into pages, and fetches the records of each.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::logs::{Home, Log, Logs, Scope};
use crate::decode::split;
use crate::engine::Engine;
use crate::ledger::inbox::{self, Trace};
use crate::ledger::journal::{self, Applied, Cursor};
use crate::model::pause::Pause;
use crate::model::record::{Record, Span};
use crate::pg::Store;
use crate::source::file::Rereader;
use crate::source::kafka::Inspector;

const FIRST_PAGE: usize = 2000;
/// To read this many records for nothing is quicker than to start fetching anew.
const NEAR: i64 = 5000;
/// Records that are fetched between two turns of the transaction in flight.
const YIELD_EVERY: usize = 256;

/// A stream, and an offset as that is stored.
type Position = (i64, i64);

/// A record that a job may have to apply.
pub struct Item {
    /// As it was applied, so with any correction.
    pub record: Record,
    /// `None` if no entry of this page names it.
    pub applied: Option<Applied>,
    /// Rises with each item, for the handlers that go by arrival.
    pub arrival: i64,
    /// Whether it may be another than the one that was applied.
    pub is_doubtful: bool,
    /// The rows of backfills in which it has failed.
    pub additions: Vec<Trace>,
}

pub struct Page {
    /// In the order in which they apply.
    pub items: Vec<Item>,
    /// The entries whose records are gone.
    pub lost: Vec<Applied>,
    pub cursor: Cursor,
}

enum Slot {
    /// With its arrival.
    Entry(Applied, i64),
    /// Offsets of a stream that the replay passes on its way to the next entry, and the arrival of the first.
    Passed(i64, Range<i64>, i64),
}

/// What a page is to hold.
#[derive(Default)]
struct Outline {
    slots: Vec<Slot>,
    /// For each position that an entry names, how many of the slots want its record.
    named: HashMap<Position, usize>,
    /// Those of them that were ignored at first, and that a backfill has applied.
    backfilled: HashSet<Position>,
    /// How many entries of the queue it takes.
    taken: usize,
    cursor: Cursor,
}

pub struct Pages<'a> {
    pub logs: Logs,
    pub cursor: Cursor,
    scope: &'a Scope,
    store: &'a Store,
    inspector: Option<Inspector<'a>>,
    /// Splits files. It has the sources of the pipeline, and its limits.
    engine: Arc<Engine>,
    file: Option<Rereader>,
    queue: VecDeque<Applied>,
    /// The journal has been read into the queue up to here.
    queued_to: i64,
    /// In records. It follows their size.
    size: usize,
}

impl<'a> Pages<'a> {
    /// `store` is that of the real ledger.
    pub fn new(
        (logs, inspector): (Logs, Option<Inspector<'a>>),
        scope: &'a Scope,
        store: &'a Store,
        engine: &Arc<Engine>,
        cursor: Cursor,
    ) -> Self {
        Self {
            logs,
            queued_to: cursor.entry,
            cursor,
            scope,
            store,
            inspector,
            engine: engine.clone(),
            file: None,
            queue: VecDeque::new(),
            size: FIRST_PAGE.min(engine.pipeline().batch.max_events),
        }
    }

    /// The next page before `end`. It holds the records of the entries that the job `wants`.
    pub async fn next(
        &mut self,
        end: i64,
        wants: impl Fn(&Applied) -> bool,
    ) -> Result<Option<Page>, Pause> {
        while self.queue.len() < self.size && self.queued_to < end {
            let range = (self.queued_to, end);
            let read = async |db: crate::pg::Db<'_>| {
                journal::read(db, &self.scope.handlers, range, &mut self.queue).await
            };
            self.queued_to = self.store.transact(read).await?;
        }
        loop {
            let outline = self.outline(end, &wants);
            if outline.cursor == self.cursor {
                return Ok(None);
            }
            let spans = self.spans(&outline);
            let Some(records) = self.fetch(&outline, &spans).await? else {
                continue;
            };
            let spans: Vec<_> = spans
                .into_iter()
                .map(|own| (own.stream.id, own.offsets))
                .collect();
            let pipeline = self.engine.pipeline();
            let traces = self
                .store
                .transact(async |db| inbox::traces(db, pipeline, &spans).await)
                .await?;
            self.queue.drain(..outline.taken);
            self.cursor = outline.cursor.clone();
            return Ok(Some(self.assemble(outline, records, traces)));
        }
    }

    fn outline(&self, end: i64, wants: impl Fn(&Applied) -> bool) -> Outline {
        let mut outline = Outline {
            cursor: self.cursor.clone(),
            ..Outline::default()
        };
        let mut room = self.size as i64;
        let mut unfinished = self.unfinished().into_iter().peekable();
        for applied in &self.queue {
            // What was ignored of a file came before all that was applied after its loading.
            let is_earlier = |log: &&Log| log.loaded_at.is_some_and(|at| at <= applied.at);
            while let Some(file) = unfinished.next_if(is_earlier) {
                if !self.pass(&mut outline, file, file.offsets.end, &mut room) {
                    return outline;
                }
            }
            let log = self.logs.by_stream.get(&applied.stream);
            let passes = |log: &Log| self.pass(&mut outline, log, applied.offset, &mut room);
            if !log.is_none_or(passes) || room <= 0 {
                return outline;
            }
            let is_wanted = self.logs.covers(self.scope, applied) && wants(applied);
            *outline.named.entry(applied.position()).or_default() += usize::from(is_wanted);
            if is_wanted && applied.is_by_backfill {
                outline.backfilled.insert(applied.position());
            }
            let arrival = applied.entry.max(outline.cursor.arrival + 1);
            outline.cursor.arrival = arrival;
            outline
                .slots
                .extend(is_wanted.then(|| Slot::Entry(applied.clone(), arrival)));
            if log.is_some() {
                let reached = outline.cursor.offsets.entry(applied.stream).or_default();
                *reached = (applied.offset + 1).max(*reached);
            }
            outline.cursor.entry = applied.entry + 1;
            outline.taken += 1;
            room -= 1;
        }
        if self.queued_to >= end {
            outline.cursor.entry = end.max(outline.cursor.entry);
            for log in unfinished {
                self.pass(&mut outline, log, log.offsets.end, &mut room);
            }
        }
        outline
    }

    /// The files in the order of their loading, and then the rest.
    fn unfinished(&self) -> Vec<&Log> {
        let mut logs: Vec<&Log> = self.logs.by_stream.values().collect();
        logs.retain(|log| log.position(&self.cursor) < log.offsets.end);
        logs.sort_by_key(|log| (log.loaded_at.is_none(), log.loaded_at));
        logs
    }

    /// Moves the stream on to `offset`. False if the page is full before that.
    fn pass(&self, outline: &mut Outline, log: &Log, offset: i64, room: &mut i64) -> bool {
        let from = log.position(&outline.cursor);
        if offset <= from {
            return true;
        }
        let mut to = offset;
        if self.scope.reads_ignored && log.has(from) {
            to = offset.min(from + (*room).max(0));
            *room -= to - from;
            outline.slots.push(Slot::Passed(
                log.stream.id,
                from..to,
                outline.cursor.arrival + 1,
            ));
            outline.cursor.arrival += to - from;
        }
        if to > from {
            outline.cursor.offsets.insert(log.stream.id, to);
        }
        to == offset
    }

    /// In the order of their streams and offsets.
    fn spans(&self, outline: &Outline) -> Vec<Span> {
        let range = |slot: &Slot| match slot {
            Slot::Entry(applied, _) => (applied.stream, applied.offset, applied.offset + 1),
            Slot::Passed(stream, offsets, _) => (*stream, offsets.start, offsets.end),
        };
        let mut ranges: Vec<_> = outline.slots.iter().map(range).collect();
        ranges.sort_unstable();
        let mut spans: Vec<Span> = Vec::new();
        for (stream, from, to) in ranges.into_iter().filter(|(_, from, to)| from < to) {
            let Some(log) = self.logs.by_stream.get(&stream) else {
                continue;
            };
            match spans.last_mut() {
                Some(last) if last.stream.id == stream && from <= last.offsets.end + NEAR => {
                    last.offsets.end = to.max(last.offsets.end);
                }
                _ => spans.push(Span {
                    source: log.source,
                    stream: log.stream.clone(),
                    offsets: from..to,
                }),
            }
        }
        spans
    }

    /// `None` if the records are too large for a page of this size, which it has then lowered.
    async fn fetch(
        &mut self,
        outline: &Outline,
        spans: &[Span],
    ) -> Result<Option<BTreeMap<Position, Record>>, Pause> {
        let limits = self.engine.pipeline().batch;
        let mut records = BTreeMap::new();
        let mut bytes = 0;
        let may_shrink = self.size > 1;
        let mut keep_event = |record: Record| {
            let position = (record.origin.stream.id, record.origin.stored_offset());
            let is_wanted = match outline.named.get(&position) {
                Some(&slots) => slots > 0,
                None => {
                    let was_at = self.cursor.offsets.get(&position.0).copied();
                    self.scope.reads_ignored && Some(position.1) >= was_at
                }
            };
            if is_wanted {
                bytes += record.memory();
                records.insert(position, record);
            }
            !(may_shrink && bytes > 2 * limits.max_bytes)
        };
        let mut keep = |record| split::records(self.engine.pipeline(), record).all(&mut keep_event);

        let mut fits = true;
        let mut of_topics = Vec::new();
        for span in spans {
            let log = &self.logs.by_stream[&span.stream.id];
            let offsets = span.offsets.start.max(log.offsets.start)..span.offsets.end;
            match &log.home {
                Home::Topic(_) if !offsets.is_empty() => of_topics.push(Span {
                    offsets,
                    ..span.clone()
                }),
                Home::File(Some(path)) => {
                    let stream = &log.stream;
                    let is_ahead =
                        |own: &Rereader| own.stream == stream.id && own.next <= offsets.start;
                    let file = match self.file.take().filter(is_ahead) {
                        Some(file) => file,
                        None => {
                            Rereader::open(
                                &self.engine,
                                log.source,
                                (&stream.topic, stream.id),
                                path,
                            )
                            .await?
                        }
                    };
                    let file = self.file.insert(file);
                    while fits && let Some(record) = file.next_in(&offsets).await? {
                        fits = keep(record);
                    }
                }
                _ => {}
            }
        }
        if let Some(inspector) = &mut self.inspector {
            let mut reading = inspector.read(of_topics).await?;
            let mut count = 0_usize;
            while fits && let Some(record) = reading.next().await? {
                fits = keep(record);
                count += 1;
                if count.is_multiple_of(YIELD_EVERY) {
                    tokio::task::yield_now().await;
                }
            }
        }
        let fitting = limits.max_bytes / (bytes / records.len().max(1)).max(1);
        let most = if fits { 4 * self.size } else { self.size / 2 };
        self.size = fitting.min(most).clamp(1, limits.max_events);
        Ok(fits.then_some(records))
    }

    fn assemble(
        &self,
        mut outline: Outline,
        mut records: BTreeMap<Position, Record>,
        traces: Vec<Trace>,
    ) -> Page {
        let mut own_rows = HashMap::default();
        let mut additions: HashMap<Position, Vec<Trace>> = HashMap::default();
        for trace in traces {
            let origin = &trace.row.record.origin;
            let position = (origin.stream.id, origin.stored_offset());
            if trace.row.part.as_ref().is_some_and(|part| part.is_addition) {
                additions.entry(position).or_default().push(trace);
            } else {
                own_rows.insert(position, trace);
            }
        }
        let mut page = Page {
            items: Vec::with_capacity(outline.slots.len()),
            lost: Vec::new(),
            cursor: outline.cursor,
        };
        for slot in outline.slots {
            match slot {
                Slot::Passed(stream, offsets, first_arrival) => {
                    let first_offset = offsets.start;
                    let gaps = &self.logs.by_stream[&stream].gaps;
                    let is_unaccounted = |position: &Position| {
                        (!outline.named.contains_key(position)
                            || outline.backfilled.contains(position))
                            && !own_rows.contains_key(position)
                            && !gaps.iter().any(|gap| gap.contains(&position.1))
                    };
                    let positions = offsets
                        .map(|offset| (stream, offset))
                        .filter(is_unaccounted);
                    let found = positions.filter_map(|position| {
                        match outline.backfilled.contains(&position) {
                            true => records.get(&position).cloned(),
                            false => records.remove(&position),
                        }
                    });
                    page.items.extend(found.map(|record| Item {
                        arrival: first_arrival + record.origin.offset - first_offset,
                        record,
                        applied: None,
                        is_doubtful: false,
                        additions: Vec::new(),
                    }));
                }
                Slot::Entry(applied, arrival) => {
                    let position = applied.position();
                    let still_wanted = outline.named.entry(position).or_default();
                    *still_wanted = still_wanted.saturating_sub(1);
                    let fetched = match still_wanted {
                        0 => records.remove(&position),
                        _ => records.get(&position).cloned(),
                    };
                    let row = own_rows.get(&position).filter(|trace| trace.is_resolved);
                    let kept = row
                        .map(|trace| &trace.row.record)
                        .filter(|record| record.body.is_some());
                    let log = self.logs.by_stream.get(&applied.stream);
                    let is_doubtful = kept.is_none()
                        && (row.is_some_and(|trace| trace.is_changed)
                            || log.is_some_and(|log| applied.offset < log.doubtful_before));
                    match kept.cloned().or(fetched) {
                        Some(record) => page.items.push(Item {
                            record,
                            applied: Some(applied),
                            arrival,
                            is_doubtful,
                            additions: additions.remove(&position).unwrap_or_default(),
                        }),
                        None => page.lost.push(applied),
                    }
                }
            }
        }
        page
    }
}
