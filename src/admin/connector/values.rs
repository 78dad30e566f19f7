//! The columns that do not simply take the field of their name.

use std::collections::BTreeMap;

use crate::admin::draft::yaml::quoted;
use crate::config::{Segment, Selector};

#[derive(Default)]
pub struct Values {
    /// By the name that the sink sees, the inside of a value's map.
    special: BTreeMap<String, String>,
    left_out: Vec<String>,
    /// `None` if every field is written.
    only: Option<Vec<String>>,
}

/// The selector of a field of the body or of the key.
pub fn member(within: fn(Vec<Segment>) -> Selector, name: &str) -> String {
    within(vec![Segment::Member(name.to_owned())]).to_string()
}

impl Values {
    pub fn select(&mut self, name: &str, selector: &str, of_type: Option<&str>) {
        let of_type = of_type
            .map(|name| format!(", type: {name}"))
            .unwrap_or_default();
        self.add(name, format!("from: {}{of_type}", quoted(selector)));
    }

    pub fn constant(&mut self, name: &str, text: &str) {
        self.add(name, format!("const: {}, type: text", quoted(text)));
    }

    /// All at once, so that a new name is not renamed again.
    pub fn rename(&mut self, pairs: &[(&str, &str)]) {
        let written = pairs.iter().filter(|(old, _)| self.is_written(old));
        let renamed: Vec<_> = written
            .map(|&(old, new)| (new, self.settings_of(old)))
            .collect();
        for (old, _) in pairs {
            self.special.remove(*old);
            self.only
                .iter_mut()
                .for_each(|only| only.retain(|name| name != old));
        }
        for (new, settings) in renamed {
            self.add(new, settings);
        }
    }

    pub fn leave_out(&mut self, name: &str) {
        self.left_out.push(name.to_owned());
    }

    /// An empty list keeps all.
    pub fn keep_only(&mut self, mut names: Vec<String>) {
        if !names.is_empty() {
            names.retain(|name| self.is_written(name));
            self.only = Some(names);
        }
    }

    /// A sink writes its key's columns whatever it leaves out.
    pub fn keep_key(&mut self, key: &[String]) {
        key.iter().for_each(|name| self.keep(name));
    }

    pub fn is_listed(&self) -> bool {
        self.only.is_some()
    }

    /// The lines of a handler. `column` spells a name as the sink would, and `if_absent` is the
    /// setting for a field that a record lacks.
    pub fn as_yaml(
        &self,
        is_listed: bool,
        column: impl Fn(&str) -> String,
        if_absent: impl Fn(&str) -> &'static str,
    ) -> String {
        let mut names: Vec<&String> = match &self.only {
            Some(only) if is_listed => only.iter().filter(|name| self.is_written(name)).collect(),
            _ => self.special.keys().chain(&self.left_out).collect(),
        };
        names.sort();
        names.dedup();
        let mut text = String::from(if is_listed { "" } else { "    columns: all\n" });
        text += if names.is_empty() {
            ""
        } else {
            "    values:\n"
        };
        for name in names {
            let settings = self.settings_of(name);
            let more = match self.left_out.contains(name) {
                true => ", optional: true, store: false",
                false if settings.replace('"', "").starts_with("from: $") => if_absent(name),
                false => "",
            };
            text += &format!("      {}: {{ {settings}{more} }}\n", quoted(&column(name)));
        }
        text
    }

    fn add(&mut self, name: &str, settings: String) {
        self.special.insert(name.to_owned(), settings);
        self.keep(name);
    }

    fn keep(&mut self, name: &str) {
        self.left_out.retain(|own| own != name);
        self.only
            .iter_mut()
            .for_each(|only| only.push(name.to_owned()));
    }

    fn is_written(&self, name: &str) -> bool {
        let is_among = |names: &Vec<String>| names.iter().any(|own| own == name);
        !is_among(&self.left_out) && self.only.as_ref().is_none_or(is_among)
    }

    fn settings_of(&self, name: &str) -> String {
        let plain = || format!("from: {}", quoted(&member(Selector::Body, name)));
        self.special.get(name).cloned().unwrap_or_else(plain)
    }
}
