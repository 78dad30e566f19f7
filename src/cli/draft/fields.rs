//! The fields of sample events, found by what a column might call them.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use crate::config::{Segment, Selector};

const MAX_DEPTH: usize = 4;
/// No column has so long a name.
const MAX_NAME_BYTES: usize = 200;
/// What envelopes call the part that is about the row.
const PAYLOAD_NAMES: &[&str] = &["data", "payload", "detail"];

pub struct Field<'a> {
    pub selector: String,
    /// Each end of its path, the shortest first: `id`, `customerid`, `datacustomerid`.
    names: Vec<String>,
    depth: usize,
    pub is_in_payload: bool,
    /// Each with the index of the object that has it, in order.
    pub values: Vec<(usize, &'a Value)>,
}

/// The shallowest first.
pub struct Fields<'a> {
    all: Vec<Field<'a>>,
    /// How many objects they were found in.
    pub objects: usize,
}

/// `EmployeeId`, `employee_id` and `employee-id` are one name.
pub fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn singular(name: &str) -> String {
    match name.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => name.strip_suffix('s').unwrap_or(name).to_owned(),
    }
}

impl<'a> Fields<'a> {
    pub fn of_events(events: &'a [Value]) -> Self {
        Self::new(events.iter().collect(), Selector::Body, "")
    }

    /// `owner` is what the objects are called, so that a line's `number` is also `linenumber`.
    fn new(objects: Vec<&'a Value>, selector: fn(Vec<Segment>) -> Selector, owner: &str) -> Self {
        let (mut all, mut places) = (Vec::<Field>::new(), HashMap::new());
        let mut queue: VecDeque<(usize, Vec<&String>, &Value)> =
            objects.iter().enumerate().map(|(index, &object)| (index, Vec::new(), object)).collect();
        while let Some((index, parent, object)) = queue.pop_front() {
            let members = object.as_object().into_iter().flatten();
            for (name, value) in members.filter(|(name, _)| parent.len() < MAX_DEPTH && name.len() <= MAX_NAME_BYTES) {
                let path = [&parent[..], &[name]].concat();
                let place = *places.entry(path.clone()).or_insert_with(|| {
                    let parts: Vec<String> =
                        [owner].into_iter().chain(path.iter().map(|name| name.as_str())).map(plain).collect();
                    all.push(Field {
                        selector: selector(path.iter().map(|&name| Segment::Member(name.clone())).collect())
                            .to_string(),
                        names: (0..parts.len()).rev().map(|start| parts[start..].concat()).collect(),
                        depth: path.len(),
                        is_in_payload: path.len() > 1 && PAYLOAD_NAMES.contains(&parts[1].as_str()),
                        values: Vec::new(),
                    });
                    all.len() - 1
                });
                all[place].values.push((index, value));
                queue.push_back((index, path, value));
            }
        }
        Self { all, objects: objects.len() }
    }

    /// The nearest to the row, and of two as near, the one in the payload.
    pub fn named(&self, name: &str, fits: impl Fn(&Field<'a>) -> bool) -> Option<&Field<'a>> {
        let known = self.all.iter().filter(|field| field.names.iter().any(|known| known == name) && fits(field));
        known.min_by_key(|field| (field.depth - usize::from(field.is_in_payload), !field.is_in_payload))
    }

    /// The scalar that has the earliest of these names.
    pub fn first_of(&self, names: &[&str]) -> Option<&Field<'a>> {
        names.iter().find_map(|name| self.named(name, Field::is_scalar))
    }

    /// For names such as `id` and `type`, which mean something else further in.
    pub fn at_top(&self, name: &str) -> Option<&Field<'a>> {
        self.named(name, |field| field.depth == 1 && field.is_scalar())
    }

    pub fn has_payload(&self) -> bool {
        self.all.iter().any(|field| field.is_in_payload)
    }

    /// Each array of objects, with the fields of its items.
    pub fn lists(&self) -> Vec<(&Field<'a>, Self)> {
        let items_of = |list: &Field<'a>| {
            let items = list.values.iter().filter_map(|(_, value)| value.as_array()).flatten();
            Self::new(items.collect(), Selector::Item, &singular(&list.names[0]))
        };
        self.all.iter().map(|list| (list, items_of(list))).filter(|(_, items)| !items.all.is_empty()).collect()
    }
}

impl Field<'_> {
    pub fn is_scalar(&self) -> bool {
        self.values.iter().all(|(_, value)| !value.is_object() && !value.is_array())
    }

    pub fn is_in(&self, object: usize) -> bool {
        self.values.binary_search_by_key(&object, |&(index, _)| index).is_ok()
    }

    /// The Postgres type by which its values have an order.
    pub fn rank_type(&self) -> Option<&'static str> {
        let is_time = |value: &Value| value.as_str().is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok());
        let all = |holds: &dyn Fn(&Value) -> bool| self.values.iter().all(|(_, value)| holds(value));
        all(&Value::is_i64).then_some("bigint").or_else(|| all(&is_time).then_some("timestamptz"))
    }
}
