//! The fields of sample events, found by what a column might call them.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use serde_json::Value;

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

/// The shallowest first.
pub struct Fields<'a> {
    all: Vec<Field<'a>>,
    /// How many objects they were found in.
    pub objects: usize,
    /// What one of them is called, if they are items.
    pub owner: String,
}

/// `EmployeeId`, `employee_id` and `employee-id` are one name.
pub fn plain(name: &str) -> String {
    name.chars()
        .filter(|letter| letter.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

pub fn singular(name: &str) -> String {
    let endings = [
        ("ies", "y"),
        ("sses", "ss"),
        ("ches", "ch"),
        ("shes", "sh"),
        ("xes", "x"),
        ("ss", "ss"),
        ("us", "us"),
        ("s", ""),
    ];
    let one = endings
        .iter()
        .find_map(|(many, one)| Some(format!("{}{one}", name.strip_suffix(many)?)));
    one.unwrap_or_else(|| name.to_owned())
}

impl<'a> Fields<'a> {
    pub fn of_events(events: &'a [Value]) -> Self {
        Self::new(events.iter().collect(), Selector::Body, "")
    }

    /// `owner` is what the objects are called, so that a line's `number` is also `linenumber`.
    fn new(objects: Vec<&'a Value>, selector: fn(Vec<Segment>) -> Selector, owner: &str) -> Self {
        let mut all = Vec::<Field>::new();
        let mut places = HashMap::new();
        let mut queue: VecDeque<(usize, Vec<&String>, &Value)> = objects
            .iter()
            .enumerate()
            .map(|(index, &object)| (index, Vec::new(), object))
            .collect();
        while let Some((index, parent, object)) = queue.pop_front() {
            let members = object.as_object().into_iter().flatten();
            for (name, value) in
                members.filter(|(name, _)| parent.len() < MAX_DEPTH && name.len() <= MAX_NAME_BYTES)
            {
                let path = [&parent[..], &[name]].concat();
                if all.len() == MAX_FIELDS && !places.contains_key(&path) {
                    continue;
                }
                let place = *places.entry(path.clone()).or_insert_with(|| {
                    let parts: Vec<String> = [owner]
                        .into_iter()
                        .chain(path.iter().map(|name| name.as_str()))
                        .map(plain)
                        .collect();
                    all.push(Field {
                        selector: selector(
                            path.iter()
                                .map(|&name| Segment::Member(name.clone()))
                                .collect(),
                        )
                        .to_string(),
                        names: (0..parts.len())
                            .rev()
                            .map(|start| parts[start..].concat())
                            .collect(),
                        depth: path.len(),
                        payload_depth: parts[1..path.len()]
                            .iter()
                            .take_while(|part| PAYLOAD_NAMES.contains(&part.as_str()))
                            .count(),
                        values: Vec::new(),
                    });
                    all.len() - 1
                });
                all[place].values.push((index, value));
                if !FORMER_NAMES.contains(&all[place].names[0].as_str()) {
                    queue.push_back((index, path, value));
                }
            }
        }
        Self {
            all,
            objects: objects.len(),
            owner: owner.to_owned(),
        }
    }

    /// The nearest to the row, and of two as near, the one in the payload.
    pub fn named(&self, name: &str, fits: impl Fn(&Field<'a>) -> bool) -> Option<&Field<'a>> {
        let known = self
            .all
            .iter()
            .filter(|field| field.names.iter().any(|known| known == name) && fits(field));
        known.min_by_key(|field| (field.level(), Reverse(field.payload_depth)))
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

    /// Each array of objects, with the fields of its items.
    pub fn lists(&self) -> Vec<(&Field<'a>, Self)> {
        let items_of = |list: &Field<'a>| {
            let items = list
                .values
                .iter()
                .filter_map(|(_, value)| value.as_array())
                .flatten();
            Self::new(items.collect(), Selector::Item, &singular(&list.names[0]))
        };
        self.all
            .iter()
            .map(|list| (list, items_of(list)))
            .filter(|(_, items)| !items.all.is_empty())
            .take(MAX_LISTS)
            .collect()
    }
}

impl Field<'_> {
    /// 1 for a member of the event, or of its payload.
    fn level(&self) -> usize {
        self.depth - self.payload_depth
    }

    pub fn is_in_payload(&self) -> bool {
        self.payload_depth > 0
    }

    /// Whether it has this name only within another object, as a supplier's `name` is not the product's.
    pub fn is_loosely(&self, name: &str) -> bool {
        self.level() > 1 && self.names[0] == name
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
        self.names.last()?.strip_suffix(&self.names[0])
    }

    pub fn is_scalar(&self) -> bool {
        self.values
            .iter()
            .all(|(_, value)| !value.is_object() && !value.is_array())
    }

    pub fn is_in(&self, object: usize) -> bool {
        self.values
            .binary_search_by_key(&object, |&(index, _)| index)
            .is_ok()
    }

    /// The unit of numbers that are times since 1973, which are all too far apart to be mistaken.
    pub fn epoch(&self) -> Option<&'static str> {
        let digits = self
            .values
            .iter()
            .find_map(|(_, value)| value.as_u64())?
            .checked_ilog10()?
            + 1;
        [
            "epoch_seconds",
            "epoch_millis",
            "epoch_micros",
            "epoch_nanos",
        ]
        .get((digits.checked_sub(9)? / 3) as usize)
        .copied()
    }

    /// The Postgres type by which its values have an order.
    pub fn rank_type(&self) -> Option<&'static str> {
        let is_time = |value: &Value| {
            value
                .as_str()
                .is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok())
        };
        let all =
            |holds: &dyn Fn(&Value) -> bool| self.values.iter().all(|(_, value)| holds(value));
        all(&Value::is_i64)
            .then_some("bigint")
            .or_else(|| all(&is_time).then_some("timestamptz"))
    }
}
