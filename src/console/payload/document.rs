//! A JSON payload as a tree that can be masked and printed. Numbers keep every digit.

use std::ops::Range;

use crate::model::json::{Json, Shape, Tape, write_string};

const DEEPEST: usize = 128;

#[derive(Clone)]
pub enum Node {
    /// A number, a boolean or null, as it is written.
    Literal(String),
    Text(String),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
}

/// Prints a tree, and notes where the marked values stand.
struct Printer<'a> {
    text: String,
    path: Vec<String>,
    is_pretty: bool,
    is_marked: &'a dyn Fn(&[String]) -> bool,
    marked: Vec<Range<usize>>,
}

impl Node {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Tape::default().read(bytes, DEEPEST, "").ok().map(Self::of)
    }

    fn of(json: Json) -> Self {
        match json.shape() {
            Shape::Null => Self::Literal("null".to_owned()),
            Shape::Bool(value) => Self::Literal(value.to_string()),
            Shape::Number(digits) => Self::Literal(digits.to_owned()),
            Shape::Text(text) => Self::Text(text.to_owned()),
            Shape::Array(_) => Self::Array(json.elements().map(Self::of).collect()),
            Shape::Object(_) => {
                let member = |(name, value): (Json, Json)| match name.shape() {
                    Shape::Text(name) => Some((name.to_owned(), Self::of(value))),
                    _ => None,
                };
                Self::Object(json.members().filter_map(member).collect())
            }
        }
    }

    /// Calls `visit` with each value and the members that lead to it. It goes into those for which that returns true.
    pub fn walk(&mut self, visit: &mut dyn FnMut(&[String], &mut Self) -> bool) {
        self.walk_at(&mut Vec::new(), visit);
    }

    fn walk_at(
        &mut self,
        path: &mut Vec<String>,
        visit: &mut dyn FnMut(&[String], &mut Self) -> bool,
    ) {
        if !visit(path, self) {
            return;
        }
        match self {
            Self::Array(elements) => elements
                .iter_mut()
                .for_each(|element| element.walk_at(path, visit)),
            Self::Object(members) => {
                for (name, value) in members {
                    path.push(name.clone());
                    value.walk_at(path, visit);
                    path.pop();
                }
            }
            Self::Literal(_) | Self::Text(_) => {}
        }
    }

    pub fn compact(&self) -> String {
        self.print(false, &|_| false).0
    }

    /// Also returns the ranges of bytes that the marked values take.
    pub fn print(
        &self,
        is_pretty: bool,
        is_marked: &dyn Fn(&[String]) -> bool,
    ) -> (String, Vec<Range<usize>>) {
        let mut printer = Printer {
            text: String::new(),
            path: Vec::new(),
            is_pretty,
            is_marked,
            marked: Vec::new(),
        };
        printer.value(self, 0);
        (printer.text, printer.marked)
    }
}

impl Printer<'_> {
    fn value(&mut self, node: &Node, depth: usize) {
        match node {
            Node::Literal(text) => self.text.push_str(text),
            Node::Text(text) => write_string(text, &mut self.text),
            Node::Array(elements) => self.list(['[', ']'], elements, depth, Self::value),
            Node::Object(members) => self.list(['{', '}'], members, depth, Self::member),
        }
    }

    fn member(&mut self, (name, value): &(String, Node), depth: usize) {
        write_string(name, &mut self.text);
        self.text.push_str(if self.is_pretty { ": " } else { ":" });
        self.path.push(name.clone());
        let (start, marked_before) = (self.text.len(), self.marked.len());
        self.value(value, depth);
        if (self.is_marked)(&self.path) {
            self.marked.truncate(marked_before);
            self.marked.push(start..self.text.len());
        }
        self.path.pop();
    }

    fn list<T>(
        &mut self,
        [open, close]: [char; 2],
        items: &[T],
        depth: usize,
        print: fn(&mut Self, &T, usize),
    ) {
        self.text.push(open);
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text.push(',');
            }
            self.new_line(depth + 1);
            print(self, item, depth + 1);
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text.push(close);
    }

    fn new_line(&mut self, depth: usize) {
        if self.is_pretty {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n("  ", depth));
        }
    }
}
