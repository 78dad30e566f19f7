//! Lays out the picture of a pipeline in three columns.

use crate::admin::picture::{Part, Picture};

pub const NODE_WIDTH: usize = 230;
pub const NODE_HEIGHT: usize = 60;
const COLUMN_STEP: usize = 350;
const ROW_STEP: usize = 76;
/// What fits into a node, in characters.
const LONGEST_NAME: usize = 24;
const LONGEST_ABOUT: usize = 20;

pub struct Diagram<'a> {
    pub width: usize,
    pub height: usize,
    pub nodes: Vec<Node<'a>>,
    pub edges: Vec<Edge>,
}

pub struct Node<'a> {
    pub part: &'a Part,
    pub x: usize,
    pub y: usize,
}

pub struct Edge {
    pub path: String,
    pub is_flowing: bool,
}

impl<'a> Diagram<'a> {
    pub fn of(picture: &'a Picture) -> Self {
        let columns: [Vec<&Part>; 3] = [
            picture.sources.iter().collect(),
            picture
                .handlers
                .iter()
                .map(|handler| &handler.part)
                .collect(),
            picture.targets.iter().collect(),
        ];
        let rows = columns.iter().map(Vec::len).max().unwrap_or_default();
        let mut nodes = Vec::new();
        for (column, parts) in columns.iter().enumerate() {
            let margin = (rows - parts.len()) * ROW_STEP / 2;
            nodes.extend(parts.iter().enumerate().map(|(row, &part)| Node {
                part,
                x: column * COLUMN_STEP,
                y: margin + row * ROW_STEP,
            }));
        }
        let mut edges = Vec::new();
        for to in &nodes {
            let feeders = nodes
                .iter()
                .filter(|from| to.part.fed_by.contains(&from.part.id));
            edges.extend(feeders.map(|from| Edge::between(from, to)));
        }
        Self {
            width: 2 * COLUMN_STEP + NODE_WIDTH,
            height: (rows * ROW_STEP).saturating_sub(ROW_STEP - NODE_HEIGHT),
            nodes,
            edges,
        }
    }
}

impl Node<'_> {
    pub fn kind(&self) -> &str {
        self.part.id.split('/').next().unwrap_or_default()
    }

    pub fn name(&self) -> String {
        shortened(&self.part.name, LONGEST_NAME)
    }

    pub fn about(&self) -> String {
        shortened(&self.part.about, LONGEST_ABOUT)
    }
}

impl Edge {
    fn between(from: &Node, to: &Node) -> Self {
        let (x1, y1) = (from.x + NODE_WIDTH, from.y + NODE_HEIGHT / 2);
        let (x2, y2) = (to.x, to.y + NODE_HEIGHT / 2);
        let middle = x1.midpoint(x2);
        Self {
            path: format!("M{x1} {y1} C{middle} {y1} {middle} {y2} {x2} {y2}"),
            is_flowing: from.part.per_second > 0.0 && to.part.per_second > 0.0,
        }
    }
}

fn shortened(text: &str, most: usize) -> String {
    match text.chars().count() > most {
        true => text.chars().take(most - 1).chain(['…']).collect(),
        false => text.to_owned(),
    }
}
