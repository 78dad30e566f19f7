//! Draws a pipeline and its tables.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deletes {
    Never,
    Hard,
    ToFlag,
    ToTime,
}

/// What settles equal starts in the history, before the values do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tiebreak {
    None,
    Stored,
    Unstored,
}

#[derive(Debug)]
pub struct Shape {
    pub deletes: Deletes,
    pub stores_rank: bool,
    /// Whether `name` is NOT NULL.
    pub needs_name: bool,
    /// Whether a `Patch` has a handler of its own, and whether that is an `update`.
    pub splits_types: bool,
    pub patches_only_update: bool,
    /// Whether an event has a list of rows.
    pub has_items: bool,
    pub has_lookup: bool,
    pub has_trigger: bool,
    pub tiebreak: Tiebreak,
}

const TRIGGER: &str = "
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER pass BEFORE UPDATE ON thing FOR EACH ROW EXECUTE FUNCTION pass()";

const TOTALS: &str = "
    first: { from: ROW.name, absent: keep, merge: oldest }
    total: { from: ROW.amount, optional: true, merge: sum }
    low: { from: ROW.amount, optional: true, merge: min }
    high: { from: ROW.name, optional: true, merge: max }
    tags: { from: ROW.tags, optional: true, merge: union }";

const LOOKUP: &str = "
    ref: { from: ROW.owner, absent: keep, store: false }
    owner: { lookup: 'SELECT id FROM SCHEMA.owner WHERE ref = :ref' }";

const OTHERS: &str = "
- { name: owner, types: [Owner], upsert: SCHEMA.owner, key: [id], values: { id: $.id, ref: $.ref } }
- { name: log, types: [Put, Patch, Delete], insert: SCHEMA.log, values: { event: $.event, text: $.text } }
- { name: tally, types: [Put, Patch], upsert: SCHEMA.tally, key: [id], values: { id: $.id, events: { const: 1, merge: sum } } }";

impl Shape {
    pub fn draw(random: &mut Rng) -> Self {
        let splits_types = random.bool();
        Self {
            deletes: [
                Deletes::Never,
                Deletes::Hard,
                Deletes::Hard,
                Deletes::ToFlag,
                Deletes::ToTime,
            ][random.usize(..5)],
            stores_rank: random.bool(),
            needs_name: random.bool(),
            splits_types,
            patches_only_update: splits_types && random.bool(),
            has_items: random.bool(),
            has_lookup: random.bool(),
            has_trigger: random.u8(..4) == 0,
            tiebreak: [Tiebreak::None, Tiebreak::Stored, Tiebreak::Unstored][random.usize(..3)],
        }
    }

    /// A hard delete could not undo them.
    pub fn has_totals(&self) -> bool {
        self.deletes != Deletes::Hard
    }

    pub fn tables(&self) -> String {
        let not_null = if self.needs_name { "NOT NULL" } else { "" };
        let trigger = if self.has_trigger { TRIGGER } else { "" };
        format!(
            "CREATE TABLE owner (id int PRIMARY KEY, ref text UNIQUE);
             CREATE TABLE thing (
                 id int, part int, PRIMARY KEY (id, part), version int,
                 name text COLLATE \"C\" {not_null}, size int DEFAULT 7 CHECK (size >= 0), owner int,
                 first text COLLATE \"C\", total numeric(12, 2), low numeric(12, 2), high text COLLATE \"C\", tags int[],
                 is_deleted boolean NOT NULL DEFAULT false, deleted_at timestamptz
             );
             CREATE TABLE past (
                 id int, since int, until int, turn int, text text COLLATE \"C\", PRIMARY KEY (id, since),
                 EXCLUDE USING gist (int4range(id, id, '[]') WITH &&, int4range(since, until) WITH &&)
             );
             CREATE TABLE log (event int, text text);
             CREATE TABLE tally (id int PRIMARY KEY, events int NOT NULL);
             {trigger}"
        )
    }

    pub fn file(&self) -> String {
        let mut handlers = vec![OTHERS.to_owned(), self.history()];
        if self.splits_types {
            let verb = if self.patches_only_update {
                "update"
            } else {
                "upsert"
            };
            handlers.push(self.writer("put", "Put", "upsert"));
            handlers.push(self.writer("patch", "Patch", verb));
        } else {
            handlers.push(self.writer("write", "Put, Patch", "upsert"));
        }
        handlers.extend(self.deleter());
        format!(
            "sources: [{{ name: s, kafka: {{ topics: [t] }}, event: {{ id: $.event, type: $.type, time: $.time }} }}]
breaker: false
handlers:{}",
            handlers.concat()
        )
    }

    /// A handler of `thing`, up to the values of its key and rank.
    fn opening(&self, name: &str, types: &str, verb: &str, settings: &str) -> String {
        let store = self.stores_rank;
        format!(
            "
- name: {name}
  types: [{types}]
  {verb}: SCHEMA.thing
  key: [id, part]
  newest_by: [version]
  ranks: per_column
  guard: thing{settings}
  values:
    id: $.id
    part: ROW.part
    version: {{ from: $.version, type: int, store: {store} }}"
        )
    }

    fn writer(&self, name: &str, types: &str, verb: &str) -> String {
        let (settings, row) = if self.has_items {
            ("\n  for_each: $.rows", "item")
        } else {
            ("", "$.row")
        };
        let opening = self.opening(name, types, verb, settings);
        let totals = if self.has_totals() { TOTALS } else { "" };
        let lookup = if self.has_lookup { LOOKUP } else { "" };
        let text = format!(
            "{opening}
    name: {{ from: ROW.name, absent: keep }}
    size: {{ from: ROW.size, absent: keep }}{totals}{lookup}"
        );
        text.replace("ROW", row)
    }

    fn deleter(&self) -> Option<String> {
        let softly = match self.deletes {
            Deletes::Never => return None,
            Deletes::Hard => "",
            Deletes::ToFlag => "\n  soft_delete: is_deleted",
            Deletes::ToTime => "\n  soft_delete: deleted_at",
        };
        let settings = format!("\n  delete_when: {{ event.type: Delete }}{softly}");
        Some(
            self.opening("delete", "Delete", "upsert", &settings)
                .replace("ROW", "$.row"),
        )
    }

    fn history(&self) -> String {
        let (rank, turn) = match self.tiebreak {
            Tiebreak::None => ("since", ""),
            Tiebreak::Stored => ("since, turn", ", turn: $.turn"),
            Tiebreak::Unstored => (
                "since, turn",
                ", turn: { from: $.turn, type: int, store: false }",
            ),
        };
        format!(
            "
- name: past
  types: [Put, Patch, Delete]
  history: SCHEMA.past
  until: until
  key: [id]
  newest_by: [{rank}]
  delete_when: {{ event.type: Delete }}
  values: {{ id: $.id, since: $.version, text: $.text{turn} }}"
        )
    }
}
