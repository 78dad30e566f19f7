//! JSON read into a flat list of nodes that point into the text, so numbers keep every digit and
//! a reused list costs no allocation.

use jiter::{Jiter, JiterError, Peek};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::outcome::{Failure, FailureReason};

/// The nodes of one document, in the order of its text. An object's members alternate between
/// name and value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tape {
    nodes: Vec<Node>,
    unescaped: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Node {
    kind: NodeKind,
    start: u32,
    end: u32,
    /// The index of the node after this one and its descendants.
    next: u32,
    /// For an object, its last member's name. For a name, the one before it. Zero if there is none.
    link: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NodeKind {
    Null,
    True,
    False,
    Number,
    /// Spans the text between the quotes.
    Text,
    /// Spans `Tape::unescaped`.
    EscapedText,
    Array,
    Object,
}

/// One value of a document.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a> {
    tape: &'a Tape,
    text: &'a str,
    index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(&'a str),
    /// With its JSON text.
    Array(&'a str),
    /// With its JSON text.
    Object(&'a str),
}

enum Unreadable {
    Syntax(JiterError),
    TooDeep,
}

impl From<JiterError> for Unreadable {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// Appends the text as a JSON string.
pub fn write_string(text: &str, out: &mut String) {
    if text.bytes().fold(false, |found, byte| {
        found | (byte < b' ') | (byte == b'"') | (byte == b'\\')
    }) {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

/// For names of one length. Most are short, and comparing their ends costs less than a call.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        _ => a == b,
    }
}

impl Tape {
    /// Reads `bytes`, which `part` names in errors. Containers may nest `max_depth` deep.
    pub fn read<'a>(
        &'a mut self,
        bytes: &'a [u8],
        max_depth: usize,
        part: &str,
    ) -> Result<Json<'a>, Failure> {
        let undecodable = |message| Failure::new(FailureReason::Undecodable, message).about(part);
        if u32::try_from(bytes.len()).is_err() {
            return Err(Failure::new(
                FailureReason::TooLarge,
                format!("the {part} is larger than 4 GiB"),
            ));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let at = error.valid_up_to();
            undecodable(format!(
                "the {part} is not UTF-8 at byte {at}; send JSON encoded as UTF-8"
            ))
        })?;
        // .NET writers often put a byte-order mark in front.
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        self.nodes.clear();
        self.unescaped.clear();
        let mut parser = Jiter::new(text.as_bytes());
        match self.read_document(&mut parser, text, max_depth) {
            Ok(()) => Ok(self.root(text)),
            Err(Unreadable::Syntax(error)) => {
                let rest = text.get(error.index..).unwrap_or_default();
                let hint = match ["NaN", "Infinity"]
                    .iter()
                    .any(|word| rest.starts_with(word))
                {
                    true => "; JSON has no bare NaN or Infinity, so have the producer quote them",
                    false => "",
                };
                let why = error.description(&parser);
                Err(undecodable(format!(
                    "the {part} is not valid JSON: {why}{hint}"
                )))
            }
            Err(Unreadable::TooDeep) => {
                let message = format!(
                    "the {part} nests deeper than {max_depth} levels; raise limits.depth to take it"
                );
                Err(Failure::new(FailureReason::TooDeep, message).about(part))
            }
        }
    }

    /// The document that was last read from `text`.
    pub fn root<'a>(&'a self, text: &'a str) -> Json<'a> {
        Json {
            tape: self,
            text,
            index: 0,
        }
    }

    fn read_document(
        &mut self,
        parser: &mut Jiter,
        text: &str,
        max_depth: usize,
    ) -> Result<(), Unreadable> {
        let first = parser.peek()?;
        self.read_value(parser, text, first, max_depth)?;
        Ok(parser.finish()?)
    }

    #[inline(always)]
    fn read_value(
        &mut self,
        parser: &mut Jiter,
        text: &str,
        peek: Peek,
        depth_left: usize,
    ) -> Result<(), Unreadable> {
        let start = parser.current_index();
        let kind = match peek {
            Peek::String => {
                self.push_text(parser.known_str()?, text);
                return Ok(());
            }
            Peek::Array | Peek::Object => {
                return self.read_container(parser, text, peek, depth_left);
            }
            Peek::Null => parser.known_null().map(|()| NodeKind::Null)?,
            Peek::True => parser.known_bool(peek).map(|_| NodeKind::True)?,
            Peek::False => parser.known_bool(peek).map(|_| NodeKind::False)?,
            _ => parser.known_number_bytes(peek).map(|_| NodeKind::Number)?,
        };
        self.push(kind, start, parser.current_index());
        Ok(())
    }

    fn read_container(
        &mut self,
        parser: &mut Jiter,
        text: &str,
        peek: Peek,
        depth_left: usize,
    ) -> Result<(), Unreadable> {
        let depth_left = depth_left.checked_sub(1).ok_or(Unreadable::TooDeep)?;
        let index = self.nodes.len();
        let start = parser.current_index();
        if peek == Peek::Array {
            self.push(NodeKind::Array, start, start);
            let mut element = parser.known_array()?;
            while let Some(peek) = element {
                self.read_value(parser, text, peek, depth_left)?;
                element = parser.array_step()?;
            }
        } else {
            self.push(NodeKind::Object, start, start);
            let mut member = parser.known_object()?;
            let mut last_name = 0;
            while let Some(name) = member {
                let place = self.nodes.len();
                self.push_text(name, text);
                self.nodes[place].link = std::mem::replace(&mut last_name, place as u32);
                let peek = parser.peek()?;
                self.read_value(parser, text, peek, depth_left)?;
                member = parser.next_key()?;
            }
            self.nodes[index].link = last_name;
        }
        self.nodes[index].end = parser.current_index() as u32;
        self.nodes[index].next = self.nodes.len() as u32;
        Ok(())
    }

    /// The parser lends a string from the text itself, or from its own buffer if it had escapes.
    #[inline(always)]
    fn push_text(&mut self, value: &str, text: &str) {
        if text.as_bytes().as_ptr_range().contains(&value.as_ptr()) {
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            self.push(NodeKind::Text, start, start + value.len());
        } else {
            let start = self.unescaped.len();
            self.unescaped.push_str(value);
            self.push(NodeKind::EscapedText, start, self.unescaped.len());
        }
    }

    fn push(&mut self, kind: NodeKind, start: usize, end: usize) {
        let next = self.nodes.len() as u32 + 1;
        self.nodes.push(Node {
            kind,
            start: start as u32,
            end: end as u32,
            next,
            link: 0,
        });
    }
}

impl<'a> Json<'a> {
    #[inline(always)]
    pub fn shape(self) -> Shape<'a> {
        let node = self.node();
        let span = node.start as usize..node.end as usize;
        match node.kind {
            NodeKind::Null => Shape::Null,
            NodeKind::True => Shape::Bool(true),
            NodeKind::False => Shape::Bool(false),
            NodeKind::Number => Shape::Number(&self.text[span]),
            NodeKind::Text => Shape::Text(&self.text[span]),
            NodeKind::EscapedText => Shape::Text(&self.tape.unescaped[span]),
            NodeKind::Array => Shape::Array(&self.text[span]),
            NodeKind::Object => Shape::Object(&self.text[span]),
        }
    }

    /// Appends it as JSON.
    pub fn write(self, out: &mut String) {
        match self.shape() {
            Shape::Null => out.push_str("null"),
            Shape::Bool(value) => out.push_str(if value { "true" } else { "false" }),
            Shape::Number(text) | Shape::Array(text) | Shape::Object(text) => out.push_str(text),
            Shape::Text(text) => write_string(text, out),
        }
    }

    /// Of two members with one name the last wins, as in `jsonb`.
    #[inline]
    pub fn member(self, name: &str) -> Option<Self> {
        // Selectors spend most of their time here, so it reads the nodes directly.
        let object = self.node();
        if object.kind != NodeKind::Object {
            return None;
        }
        let mut at = object.link as usize;
        while at != 0 {
            let key = &self.tape.nodes[at];
            if (key.end - key.start) as usize == name.len() {
                let text = if key.kind == NodeKind::Text {
                    self.text
                } else {
                    &self.tape.unescaped
                };
                let own = &text.as_bytes()[key.start as usize..key.end as usize];
                if is_same(own, name.as_bytes()) {
                    let index = at + 1;
                    return Some(Self { index, ..self });
                }
            }
            at = key.link as usize;
        }
        None
    }

    /// The names and values of an object; nothing for any other value.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(NodeKind::Object);
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    /// The elements of an array; nothing for any other value.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        self.children(NodeKind::Array)
    }

    /// Whether a string or a member's name, at any depth, holds U+0000.
    pub fn holds_nul(self) -> bool {
        let mut nodes = self.index..self.node().next as usize;
        // JSON can only write a NUL as an escape.
        if !self.tape.unescaped.contains('\0') {
            return false;
        }
        nodes.any(|index| {
            let node = Self { index, ..self };
            matches!(node.shape(), Shape::Text(text) if text.contains('\0'))
        })
    }

    /// A hash that ignores white space, escapes, the order of members, a fraction's trailing
    /// zeros and the case of a UUID. Receipts store it, so it must never change.
    #[inline]
    pub fn fingerprint(self) -> u64 {
        let pair = |first: u64, second: u64| {
            xxh3_64(&(u128::from(first) << 64 | u128::from(second)).to_le_bytes())
        };
        match self.node().kind {
            NodeKind::Array => self
                .elements()
                .fold(5, |hash, element| pair(hash, element.fingerprint())),
            NodeKind::Object => {
                let mut at = self.index + 1;
                let mut sum = 0u64;
                while at < self.node().next as usize {
                    let name = Self { index: at, ..self };
                    let value = Self {
                        index: at + 1,
                        ..self
                    };
                    let of_value = if value.is_scalar() {
                        value.scalar_fingerprint()
                    } else {
                        value.fingerprint()
                    };
                    sum = sum.wrapping_add(pair(name.scalar_fingerprint(), of_value));
                    at = value.node().next as usize;
                }
                pair(6, sum)
            }
            _ => self.scalar_fingerprint(),
        }
    }

    #[inline(always)]
    fn scalar_fingerprint(self) -> u64 {
        match self.shape() {
            Shape::Null => 1,
            Shape::Bool(value) => 2 + u64::from(value),
            Shape::Number(digits) => {
                xxh3_64_with_seed(without_trailing_zeros(digits).as_bytes(), 4)
            }
            Shape::Text(text) if text.len() < 32 => xxh3_64(text.as_bytes()),
            Shape::Text(text) => match Uuid::try_parse(text) {
                Ok(uuid) => xxh3_64_with_seed(uuid.as_bytes(), 7),
                Err(_) => xxh3_64(text.as_bytes()),
            },
            Shape::Array(_) | Shape::Object(_) => 0,
        }
    }

    fn is_scalar(self) -> bool {
        !matches!(self.node().kind, NodeKind::Array | NodeKind::Object)
    }

    fn node(self) -> Node {
        self.tape.nodes[self.index]
    }

    fn children(self, of: NodeKind) -> impl Iterator<Item = Self> {
        let end = if self.node().kind == of {
            self.node().next as usize
        } else {
            0
        };
        let mut index = self.index + 1;
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Self { index, ..self })?;
            index = child.node().next as usize;
            Some(child)
        })
    }
}

/// A number without the zeros that end its fraction.
#[inline(always)]
pub fn without_trailing_zeros(digits: &str) -> &str {
    let has_fraction = digits.bytes().any(|byte| byte == b'.') && !digits.contains(['e', 'E']);
    if has_fraction {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        digits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(text: &str) -> u64 {
        Tape::default()
            .read(text.as_bytes(), 8, "body")
            .unwrap()
            .fingerprint()
    }

    fn refusal(bytes: &[u8]) -> Failure {
        Tape::default().read(bytes, 3, "body").unwrap_err()
    }

    #[test]
    fn reads_members_with_every_digit() {
        let mut tape = Tape::default();
        let text = "\u{feff}{\"a\": 1, \"n\": [9007199254740993, 0.10], \"\\u0061\": \"x\\ny\", \"\": \"\"}";
        let json = tape.read(text.as_bytes(), 8, "body").unwrap();
        let numbers: Vec<_> = json
            .member("n")
            .unwrap()
            .elements()
            .map(Json::shape)
            .collect();
        assert_eq!(
            numbers,
            [Shape::Number("9007199254740993"), Shape::Number("0.10")]
        );
        assert_eq!(json.member("a").unwrap().shape(), Shape::Text("x\ny"));
        assert_eq!(json.member("").unwrap().shape(), Shape::Text(""));
        assert!(json.member("b").is_none());
    }

    #[test]
    fn names_that_differ_in_any_one_place_are_told_apart() {
        for length in 1..20 {
            let name = |place: usize| {
                (0..length)
                    .map(|at| if at == place { 'x' } else { 'a' })
                    .collect::<String>()
            };
            let members: Vec<_> = (0..length)
                .map(|place| format!(r#""{}":{place}"#, name(place)))
                .collect();
            let mut tape = Tape::default();
            let text = format!("{{{}}}", members.join(","));
            let json = tape.read(text.as_bytes(), 8, "body").unwrap();
            for place in 0..length {
                assert_eq!(
                    json.member(&name(place)).unwrap().shape(),
                    Shape::Number(&place.to_string())
                );
            }
            assert!(json.member(&name(length)).is_none());
        }
    }

    #[test]
    fn fingerprint_ignores_layout_but_not_content() {
        let base = fingerprint(r#"{"a":1.50,"b":[1,2],"c":"é"}"#);
        assert_eq!(
            base,
            fingerprint("{ \"c\": \"\\u00e9\",\n \"b\": [1, 2], \"a\": 1.5 }")
        );
        for other in [
            r#"{"a":1.5,"b":[2,1],"c":"é"}"#,
            r#"{"a":"1.5","b":[1,2],"c":"é"}"#,
            r#"{"c":1.5,"b":[1,2],"a":"é"}"#,
        ] {
            assert_ne!(base, fingerprint(other), "{other}");
        }
        assert_ne!(fingerprint("10"), fingerprint("1"));
        assert_ne!(fingerprint("{}"), fingerprint("[]"));
    }

    #[test]
    fn refuses_what_is_not_json() {
        for bytes in [
            &b""[..],
            b"{",
            b"{} x",
            b"NaN",
            b"[1,]",
            b"\"\xff\"",
            b"\"\\ud800\"",
            b"\"a\0\"",
        ] {
            assert_eq!(
                refusal(bytes).reason,
                FailureReason::Undecodable,
                "{bytes:?}"
            );
        }
        assert_eq!(
            refusal(&b"[".repeat(1_000_000)).reason,
            FailureReason::TooDeep
        );
        assert_eq!(refusal(b"[[[[]]]]").reason, FailureReason::TooDeep);
        assert!(Tape::default().read(b"[[[]]]", 3, "body").is_ok());
    }
}
