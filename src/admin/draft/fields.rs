//! The fields of sample events, found by what a column might call them.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::names::{normalize, singular};
use crate::config::{Segment, Selector};

const MAX_DEPTH: usize = 6;
/// Past these, members are a map's keys and not fields.
const MAX_FIELDS: usize = 2000;
const MAX_LISTS: usize = 20;
/// No column has so long a name.
const MAX_NAME_BYTES: usize = 200;
/// What envelopes call the part that is about the row.
const PAYLOAD_NAMES: &[&str] = &[
    "data", "payload", "detail", "object", "after", "new", "current",
];
/// Parts that hold the row as it was.
const FORMER_NAMES: &[&str] = &["before", "old", "previous", "previousattributes"];
const ENVELOPE_NAMES: &[&str] = &["meta", "metadata", "header", "headers", "envelope", "event"];
/// Each has three digits more than the one before.
const EPOCH_UNITS: &[&str] = &[
    "epoch_seconds",
    "epoch_millis",
    "epoch_micros",
    "epoch_nanos",
];

/// Makes a selector from a path: `Selector::Body` or `Selector::Item`.
type Root = fn(Vec<Segment>) -> Selector;

/// One path into the sample objects, and the values found there.
pub struct Field<'a> {
    pub selector: String,
    /// Each end of its path, the shortest first: `id`, `customerid`, `datacustomerid`.
    names: Vec<String>,
    depth: usize,
    /// How many parts of its path only lead to the payload, as `data.object` does.
    payload_depth: usize,
    /// Each with the index of the object that has it, in order.
    pub values: Vec<(usize, &'a Value)>,
}

/// The fields of the events, or of one list's items.
pub struct Fields<'a> {
    /// The shallowest first.
    all: Vec<Field<'a>>,
    /// How many objects they were found in.
    pub object_count: usize,
    /// What one object is called, so that a line's `number` is also `linenumber`. Empty for events.
    pub item_name: String,
}

/// An array of objects.
pub struct List<'a> {
    pub field: &'a Field<'a>,
    pub items: Fields<'a>,
}

/// A value whose members are yet to be looked at.
struct Pending<'a> {
    /// The index of the sample object that it is in.
    object: usize,
    path: Vec<&'a str>,
    value: &'a Value,
}

impl<'a> Fields<'a> {
    pub fn of_events(events: &'a [Value]) -> Self {
        Self::new(events.iter().collect(), Selector::Body, "")
    }

    fn of_items(list: &Field<'a>) -> Self {
        let arrays = list.values.iter().filter_map(|(_, value)| value.as_array());
        let items = arrays.flatten().collect();
        Self::new(items, Selector::Item, &singular(list.own_name()))
    }

    /// Walks breadth first, so that `MAX_FIELDS` leaves out the deepest.
    fn new(objects: Vec<&'a Value>, root: Root, item_name: &str) -> Self {
        let mut queue = VecDeque::new();
        for (object, &value) in objects.iter().enumerate() {
            queue.push_back(Pending {
                object,
                path: Vec::new(),
                value,
            });
        }
        let mut all: Vec<Field> = Vec::new();
        let mut index_by_path = HashMap::new();
        while let Some(parent) = queue.pop_front() {
            if parent.path.len() >= MAX_DEPTH {
                continue;
            }
            for (name, value) in parent.value.as_object().into_iter().flatten() {
                if name.len() > MAX_NAME_BYTES {
                    continue;
                }
                let path = [&parent.path[..], &[name.as_str()]].concat();
                let index = match index_by_path.get(&path) {
                    Some(&index) => index,
                    None if all.len() == MAX_FIELDS => continue,
                    None => {
                        index_by_path.insert(path.clone(), all.len());
                        all.push(Field::new(&path, root, item_name));
                        all.len() - 1
                    }
                };
                let field = &mut all[index];
                field.values.push((parent.object, value));
                if !FORMER_NAMES.contains(&field.own_name()) {
                    queue.push_back(Pending {
                        object: parent.object,
                        path,
                        value,
                    });
                }
            }
        }
        Self {
            all,
            object_count: objects.len(),
            item_name: item_name.to_owned(),
        }
    }

    /// The nearest to the row, and of two as near, the one in the payload.
    pub fn named(&self, name: &str, fits: impl Fn(&Field<'a>) -> bool) -> Option<&Field<'a>> {
        self.all
            .iter()
            .filter(|field| field.is_called(name) && fits(field))
            .min_by_key(|field| (field.level(), Reverse(field.payload_depth)))
    }

    /// The scalar that has the earliest of these names.
    pub fn first_of(&self, names: &[&str]) -> Option<&Field<'a>> {
        names
            .iter()
            .find_map(|name| self.named(name, Field::is_scalar))
    }

    /// For names such as `id` and `type`, which mean something else further in.
    pub fn at_top(&self, name: &str) -> Option<&Field<'a>> {
        self.named(name, |field| field.depth == 1 && field.is_scalar())
    }

    pub fn has_payload(&self) -> bool {
        self.all.iter().any(Field::is_in_payload)
    }

    pub fn lists(&self) -> Vec<List<'_>> {
        self.all
            .iter()
            .map(|field| List {
                field,
                items: Self::of_items(field),
            })
            .filter(|list| !list.items.all.is_empty())
            .take(MAX_LISTS)
            .collect()
    }
}

impl Field<'_> {
    /// With no values yet.
    fn new(path: &[&str], root: Root, item_name: &str) -> Self {
        let segments = path
            .iter()
            .map(|&name| Segment::Member(name.to_owned()))
            .collect();
        let mut parts = vec![normalize(item_name)];
        parts.extend(path.iter().map(|name| normalize(name)));
        let names = (0..parts.len())
            .rev()
            .map(|start| parts[start..].concat())
            .collect();
        let ancestors = &parts[1..path.len()];
        let payload_depth = ancestors
            .iter()
            .take_while(|part| PAYLOAD_NAMES.contains(&part.as_str()))
            .count();
        Self {
            selector: root(segments).to_string(),
            names,
            depth: path.len(),
            payload_depth,
            values: Vec::new(),
        }
    }

    /// The last part of its path.
    pub fn own_name(&self) -> &str {
        &self.names[0]
    }

    fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// 1 for a member of the event, or of its payload.
    fn level(&self) -> usize {
        self.depth - self.payload_depth
    }

    pub fn is_in_payload(&self) -> bool {
        self.payload_depth > 0
    }

    /// Whether it has this name only within another object, as a supplier's `name` is not the product's.
    pub fn is_nested_as(&self, name: &str) -> bool {
        self.level() > 1 && self.own_name() == name
    }

    /// Whether it is at the top, or in a part such as `metadata`.
    pub fn is_of_envelope(&self) -> bool {
        self.parent()
            .is_some_and(|parent| parent.is_empty() || ENVELOPE_NAMES.contains(&parent))
    }

    pub fn is_beside(&self, other: &Field) -> bool {
        self.parent() == other.parent()
    }

    fn parent(&self) -> Option<&str> {
        self.names.last()?.strip_suffix(self.own_name())
    }

    pub fn is_scalar(&self) -> bool {
        self.values
            .iter()
            .all(|(_, value)| !value.is_object() && !value.is_array())
    }

    /// Whether the sample object with this index has it.
    pub fn is_in(&self, object: usize) -> bool {
        self.value_in(object).is_some()
    }

    pub fn value_in(&self, object: usize) -> Option<&Value> {
        let place = self
            .values
            .binary_search_by_key(&object, |&(index, _)| index);
        self.values.get(place.ok()?).map(|&(_, value)| value)
    }

    /// Whether its values are times with an offset, or numbers that count from the epoch.
    pub fn holds_instants(&self) -> bool {
        match self.rank_type() {
            Some("bigint") => self.epoch_unit().is_some(),
            other => other.is_some(),
        }
    }

    /// Whether its values are days, with no time.
    pub fn holds_dates(&self) -> bool {
        self.values.iter().all(|(_, value)| is_date(value))
    }

    /// The unit of its numbers, if they are times. From 1973 on, seconds have at least 9 digits, and
    /// the units are too far apart to be mistaken.
    pub fn epoch_unit(&self) -> Option<&'static str> {
        let number = self.values.iter().find_map(|(_, value)| value.as_u64())?;
        let digits = number.checked_ilog10()? + 1;
        let unit = digits.checked_sub(9)? / 3;
        EPOCH_UNITS.get(unit as usize).copied()
    }

    /// The Postgres type by which its values have an order.
    pub fn rank_type(&self) -> Option<&'static str> {
        if self.values.iter().all(|(_, value)| value.is_i64()) {
            Some("bigint")
        } else if self.values.iter().all(|(_, value)| is_timestamp(value)) {
            Some("timestamptz")
        } else {
            None
        }
    }
}

fn is_date(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| jiff::civil::Date::strptime("%Y-%m-%d", text).is_ok())
}

fn is_timestamp(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok())
}
