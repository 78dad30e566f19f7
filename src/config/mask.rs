//! `console.mask`: the values that no role sees.

use super::reader::Setting;
use super::{Action, Handler, Input, Pipeline, Problem, Segment, Selector};
use crate::model::spelling::is_same_name;

/// A path hides a value wherever it stands, whatever envelope or array is around it. Names match in any case.
#[derive(Clone, Default)]
pub struct Mask {
    paths: Vec<Vec<String>>,
    headers: Vec<String>,
    has_key: bool,
    line: usize,
}

impl Mask {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let mut mask = Self {
            line: setting.line,
            ..Self::default()
        };
        setting.list(|item| mask.add(item))?;
        Some(mask)
    }

    fn add(&mut self, setting: Setting) -> Option<()> {
        match Selector::read(setting)? {
            Selector::Key(path) if path.is_empty() => self.has_key = true,
            Selector::Body(path) | Selector::Key(path) | Selector::Item(path) => {
                self.paths.push(names(&path));
            }
            Selector::Header(name) => {
                // A structured CloudEvent has its attributes in its body.
                let attribute = name.strip_prefix("ce_");
                self.paths
                    .extend(attribute.map(|name| vec![name.to_owned()]));
                self.headers.push(name);
            }
            other => {
                return setting.refuse(
                    format!("{other} cannot be masked"),
                    "name a field of the body, the key or a header",
                );
            }
        }
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.headers.is_empty() && !self.has_key
    }

    /// Whether the value under these members is masked, or is part of one that is.
    pub fn covers(&self, path: &[String]) -> bool {
        self.paths.iter().any(|masked| {
            let is_masked = |part: &[String]| {
                part.iter()
                    .zip(masked)
                    .all(|(a, b)| a.eq_ignore_ascii_case(b))
            };
            masked.is_empty() || path.windows(masked.len()).any(is_masked)
        })
    }

    pub fn hides(&self, selector: &Selector) -> bool {
        match selector {
            Selector::Key(path) => self.has_key || !path.is_empty() && self.covers(&names(path)),
            Selector::Body(path) | Selector::Item(path) => self.covers(&names(path)),
            Selector::Header(name) => self
                .headers
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name)),
            Selector::Event(_) | Selector::File(_) | Selector::Origin(_) => false,
        }
    }

    /// For `columns: all`, where a column may be spelt otherwise than its field.
    fn hides_column(&self, handler: &Handler, column: &str) -> bool {
        let is_field =
            |path: &Vec<String>| path.first().is_none_or(|first| is_same_name(first, column));
        let overrides = handler.all_columns.overrides.iter();
        let mut feeding = overrides.filter(|own| is_same_name(&own.name, column));
        self.has_key
            || self.paths.iter().any(is_field)
            || feeding.any(|own| {
                own.field
                    .selector()
                    .is_some_and(|selector| self.hides(selector))
            })
    }

    /// Whether the handler's value of that name may be made from a masked one.
    pub fn hides_value(&self, handler: &Handler, name: &str) -> bool {
        let mut named = handler
            .values
            .iter()
            .filter(|own| own.name == name)
            .peekable();
        if named.peek().is_none() {
            return match handler.action {
                Action::Mirror(_) => self.hides_column(handler, name),
                _ => !self.is_empty(),
            };
        }
        named.any(|value| match &value.field.input {
            Input::Selected(selector) => self.hides(&handler.in_body(selector)),
            Input::Constant(_) => false,
            Input::Computed(_) => !self.is_empty(),
        })
    }
}

/// The members along a path, without its indexes.
pub fn names(path: &[Segment]) -> Vec<String> {
    let name = |segment: &Segment| match segment {
        Segment::Member(name) => Some(name.clone()),
        Segment::Index(_) => None,
    };
    path.iter().filter_map(name).collect()
}

/// An event's id, type and entity are on every page, and can be searched for.
pub(super) fn problems(pipeline: &Pipeline) -> Vec<Problem> {
    let mask = &pipeline.console.mask;
    let mut problems = Vec::new();
    for source in &pipeline.sources {
        let selectors = source.event.fields().filter_map(|field| field.selector());
        for selector in selectors.filter(|selector| mask.hides(selector)) {
            problems.push(Problem::new(
                mask.line,
                format!(
                    "{selector} cannot be masked: it is under the `event` of `{}`, and the console names events by those",
                    source.name
                ),
                "remove it from `mask`, or select something that people may see there",
            ));
        }
    }
    problems
}
