//! The YAML text as a tree that remembers lines and the exact spelling of numbers.
//!
//! `granit-parser` reads the syntax. This file only builds the tree, and resolves aliases and `<<`.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};

use super::Problem;

const MAX_DEPTH: usize = 32;
/// Aliases of aliases can make a small file enormous.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    /// `plain` is false for text that was quoted, and so is never a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<Member>),
}

#[derive(Clone, Debug)]
pub struct Member {
    pub key: String,
    pub line: usize,
    pub value: Node,
}

struct Builder<I> {
    events: I,
    /// By the anchor's id: its node, and the bytes that a copy of it takes.
    anchors: HashMap<usize, (Node, usize)>,
    expanded_bytes: usize,
}

type Located<'a> = Result<(Event<'a>, usize), Problem>;

pub fn parse(text: &str) -> Result<Node, Problem> {
    let events = Parser::new_from_str(text).map(|event| match event {
        Ok((event, span)) => Ok((event, span.start.line())),
        Err(error) => Err(Problem::new(
            error.marker().line(),
            format!("this is not valid YAML: {}", error.info()),
            "indent with spaces, and inside { } or [ ] quote any value that holds ${…}, [ or a comma",
        )),
    });
    let events = events.filter(|event| {
        !matches!(
            event,
            Ok((
                Event::StreamStart { .. }
                    | Event::StreamEnd { .. }
                    | Event::DocumentStart { .. }
                    | Event::DocumentEnd { .. },
                _
            ))
        )
    });
    let mut builder = Builder {
        events,
        anchors: HashMap::new(),
        expanded_bytes: 0,
    };
    let mut documents = Vec::new();
    while let Some(document) = builder.node(0)? {
        documents.push(document);
    }
    documents.retain(|document| !matches!(document.content, Content::Null));
    if let Some(second) = documents.get(1) {
        return Err(Problem::new(
            second.line,
            "the file holds a second YAML document",
            "give each pipeline a file of its own",
        ));
    }
    documents.pop().ok_or_else(|| {
        Problem::new(
            1,
            "the file is empty",
            "write a pipeline with name, database, sources and handlers",
        )
    })
}

impl<'a, I: Iterator<Item = Located<'a>>> Builder<I> {
    /// The next node, or `None` at the end of the enclosing list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let Some((event, line)) = self.events.next().transpose()? else {
            return Ok(None);
        };
        if depth > MAX_DEPTH {
            return Err(Problem::new(
                line,
                format!("the file nests deeper than {MAX_DEPTH} levels"),
                "flatten it",
            ));
        }
        let bytes_before = self.expanded_bytes;
        self.spend(size_of::<Node>(), line)?;
        let (content, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                self.spend(value.len(), line)?;
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let is_null = plain && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                if is_null {
                    (Content::Null, anchor_id)
                } else {
                    let text = value.into_owned();
                    (Content::Scalar { text, plain }, anchor_id)
                }
            }
            Event::SequenceStart { anchor_id, .. } => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (Content::List(items.collect::<Result<_, _>>()?), anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => {
                (Content::Map(self.members(depth + 1)?), anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let (node, bytes) = self.anchors.get(&anchor_id).cloned().ok_or_else(|| {
                    Problem::new(
                        line,
                        "this alias refers to the value that holds it",
                        "write the value out",
                    )
                })?;
                self.spend(bytes, line)?;
                return Ok(Some(node));
            }
            _ => return Ok(None),
        };
        let node = Node { line, content };
        if anchor != 0 {
            self.anchors
                .insert(anchor, (node.clone(), self.expanded_bytes - bytes_before));
        }
        Ok(Some(node))
    }

    fn members(&mut self, depth: usize) -> Result<Vec<Member>, Problem> {
        let mut members = Vec::new();
        let mut merged = Vec::new();
        let mut lines = HashMap::new();
        while let Some(Node { line, content }) = self.node(depth)? {
            let Content::Scalar { text: key, plain } = content else {
                return Err(Problem::new(
                    line,
                    "this key is not a word",
                    "inside { } quote any value that holds ${…}",
                ));
            };
            let value = self.node(depth)?.unwrap_or(Node {
                line,
                content: Content::Null,
            });
            if plain && key == "<<" {
                merged.extend(merged_members(value)?);
            } else if let Some(first) = lines.insert(key.clone(), line) {
                return Err(Problem::new(
                    line,
                    format!("`{key}` is already set on line {first}"),
                    "remove one of the two",
                ));
            } else {
                members.push(Member { key, line, value });
            }
        }
        members.extend(
            merged
                .into_iter()
                .filter(|member| lines.insert(member.key.clone(), member.line).is_none()),
        );
        Ok(members)
    }

    /// Counts `bytes` against the limit on the expanded file.
    fn spend(&mut self, bytes: usize, line: usize) -> Result<(), Problem> {
        self.expanded_bytes += bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(Problem::new(
                line,
                "the file's aliases expand to more than 16 MiB",
                "use fewer aliases",
            ));
        }
        Ok(())
    }
}

fn merged_members(value: Node) -> Result<Vec<Member>, Problem> {
    match value.content {
        Content::Map(members) => Ok(members),
        Content::List(maps) => Ok(maps
            .into_iter()
            .map(merged_members)
            .collect::<Result<Vec<_>, _>>()?
            .concat()),
        _ => Err(Problem::new(
            value.line,
            "`<<` can only merge a map",
            "give it an alias of a map",
        )),
    }
}
