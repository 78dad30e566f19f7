//! Works out, from the handlers' footprints, which of their jobs must keep their order.
//!
//! Two handlers are independent, or conflict only where their keys are equal, or are rivals: then
//! every job of one keeps its place among the jobs of the other.

use super::footprint::{Brake, Fed, Footprint, Home, Order, Touch};
use super::handler::HandlerPlan;
use super::operand::{Operand, Question};
use crate::config::{Action, Pipeline};
use crate::pg::links::ForeignKey;

#[derive(Debug, Default, PartialEq)]
pub struct Conflicts {
    /// One for each handler.
    pub handlers: Vec<Conduct>,
    /// For each space of keys, how two keys in it are compared.
    pub spaces: Vec<Vec<Operand>>,
    /// How many pairs of rivals there are.
    pub rivalries: usize,
    /// Set if each event must be written before the next one's keys can be known.
    pub by_event: Option<Brake>,
}

/// How one handler's jobs are scheduled.
#[derive(Debug, PartialEq)]
pub struct Conduct {
    pub order: Order,
    pub folds: bool,
    /// Whether a job can fail only because of the order of its wave, so that the blame needs proof.
    pub may_collide: bool,
    pub locks_in_order: bool,
    /// That of its own rows comes first.
    pub keys: Vec<KeyUse>,
    pub rivals: Vec<Rival>,
    pub deferred: Deferred,
    pub brakes: Vec<Brake>,
}

#[derive(Debug, PartialEq)]
pub struct KeyUse {
    pub space: usize,
    /// The values that make the key.
    pub values: Vec<usize>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It writes the rows with this key.
    Row,
    /// It makes or deletes the row that a foreign key refers to.
    Parent,
    /// It needs that row.
    Child,
}

#[derive(Debug, PartialEq)]
pub struct Rival {
    pub handler: usize,
    /// The number of the pair.
    pub rivalry: usize,
}

/// When constraints that wait for the commit are checked, so that a later event cannot cover for one
/// that breaks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deferred {
    AtCommit,
    AfterEachWave,
    AfterEachEvent,
}

impl Conflicts {
    pub fn among(pipeline: &Pipeline, plans: &[HandlerPlan]) -> Self {
        let handlers = pipeline.handlers.iter().zip(plans);
        let footprints: Vec<Footprint> = handlers
            .map(|(handler, plan)| plan.work.action().footprint(handler))
            .collect();
        let mut conflicts = Self {
            handlers: footprints.iter().map(Conduct::alone).collect(),
            by_event: by_event(pipeline, plans, &footprints),
            ..Self::default()
        };
        for handler in 0..footprints.len() {
            conflicts.key_own_rows(&footprints, handler);
        }
        for later in 0..footprints.len() {
            for earlier in 0..later {
                if let Some(cause) = conflicts.relate(&footprints, earlier, later) {
                    conflicts.add_rivals(pipeline, [earlier, later], &cause);
                }
            }
        }
        for (handler, footprint) in footprints.iter().enumerate() {
            let has_company = (0..footprints.len()).any(|other| {
                other != handler && interaction(footprint, &footprints[other]).is_some()
            });
            conflicts.handlers[handler].deferred = deferred(footprint, has_company);
        }
        conflicts
    }

    /// Whether two transactions at once would seldom wait for each other.
    pub fn suit_two_lanes(&self, pipeline: &Pipeline) -> bool {
        if self.by_event.is_some() {
            return false;
        }
        pipeline
            .handlers
            .iter()
            .zip(&self.handlers)
            .all(|(handler, conduct)| match conduct.order {
                Order::ByKey | Order::Appended => {
                    conduct.rivals.is_empty() && conduct.locks_in_order
                }
                Order::Last => matches!(handler.action, Action::Emit(_)),
                Order::Neighbours | Order::Arrival => false,
            })
    }

    fn add_space(&mut self, operands: Vec<Operand>) -> usize {
        self.spaces.push(operands);
        self.spaces.len() - 1
    }

    /// The handlers of one table share a space, over the columns that all their keys have.
    fn key_own_rows(&mut self, footprints: &[Footprint], handler: usize) {
        let own = &footprints[handler];
        if own.order != Order::ByKey {
            return;
        }
        let mut housemates: Vec<usize> = (0..footprints.len())
            .filter(|&other| share_home(own, &footprints[other]))
            .collect();
        if all_commute(footprints, &housemates) {
            housemates.retain(|&other| other == handler);
        }
        let is_common = |part: &&Fed| {
            housemates.iter().all(|&other| {
                footprints[other]
                    .key
                    .iter()
                    .any(|theirs| are_alike(part, theirs))
            })
        };
        let common: Vec<&Fed> = own.key.iter().filter(is_common).collect();
        if common.is_empty() {
            let conduct = &mut self.handlers[handler];
            conduct.order = Order::Arrival;
            conduct.folds = false;
            let cause = "the handlers of its table have no column of their keys in common";
            conduct.brakes = vec![Brake::new(cause, Some("give them one `key`"))];
            return;
        }
        let shared = housemates
            .first()
            .and_then(|&first| self.handlers[first].keys.first());
        let space = match shared {
            Some(key) => key.space,
            None => self.add_space(common.iter().map(|part| part.operand.clone()).collect()),
        };
        let conduct = &mut self.handlers[handler];
        if conduct.folds && common.len() < own.key.len() {
            conduct.folds = false;
            conduct.brakes.push(Brake::new(
                "another handler writes its table by a shorter key",
                None,
            ));
        }
        let values = common.iter().map(|part| part.operand.value).collect();
        conduct.keys.push(KeyUse {
            space,
            values,
            role: Role::Row,
        });
    }

    /// Orders two handlers by their keys where that is enough. Otherwise returns why they are rivals.
    fn relate(&mut self, footprints: &[Footprint], one: usize, other: usize) -> Option<String> {
        let cause = interaction(&footprints[one], &footprints[other])?;
        let is_keyed = |handler: usize| {
            let footprint = &footprints[handler];
            matches!(self.handlers[handler].order, Order::ByKey | Order::Appended)
                && footprint.beyond.is_none()
                && footprint.tables.len() == 1
        };
        let homes = footprints[one]
            .home
            .as_ref()
            .zip(footprints[other].home.as_ref());
        let Some((first, second)) = homes.filter(|_| is_keyed(one) && is_keyed(other)) else {
            return Some(cause);
        };
        let is_settled = if first.table.root == second.table.root {
            // Rows that are only added meet in nothing but a unique index.
            match [one, other].map(|handler| footprints[handler].order) {
                [Order::Appended, Order::Appended] => {
                    !footprints[one].may_collide && !footprints[other].may_collide
                }
                orders => !orders.contains(&Order::Appended),
            }
        } else if first.table.links.inherits && second.table.links.inherits {
            false
        } else if first.table.referenced.contains(&second.table.root) {
            self.key_family(footprints, other, one)
        } else if second.table.referenced.contains(&first.table.root) {
            self.key_family(footprints, one, other)
        } else {
            false
        };
        (!is_settled).then_some(cause)
    }

    /// Orders a child's jobs against those for the parent rows that they name. False if that is not enough.
    fn key_family(&mut self, footprints: &[Footprint], parent: usize, child: usize) -> bool {
        let Some(links) = family_links(&footprints[parent], &footprints[child]) else {
            return false;
        };
        for link in links {
            let space = self.add_space(
                link.iter()
                    .map(|(referenced, _)| (*referenced).clone())
                    .collect(),
            );
            let (parent_values, child_values) = link
                .iter()
                .map(|(referenced, referring)| (referenced.value, referring.value))
                .unzip();
            self.handlers[parent].keys.push(KeyUse {
                space,
                values: parent_values,
                role: Role::Parent,
            });
            self.handlers[child].keys.push(KeyUse {
                space,
                values: child_values,
                role: Role::Child,
            });
        }
        true
    }

    fn add_rivals(&mut self, pipeline: &Pipeline, [one, other]: [usize; 2], cause: &str) {
        for (handler, rival) in [(one, other), (other, one)] {
            let conduct = &mut self.handlers[handler];
            conduct.rivals.push(Rival {
                handler: rival,
                rivalry: self.rivalries,
            });
            let cause = format!(
                "its events keep their order among those of `{}`, since {cause}",
                pipeline.handlers[rival].name
            );
            conduct.brakes.push(Brake::new(cause, None));
        }
        self.rivalries += 1;
    }
}

impl Conduct {
    fn alone(footprint: &Footprint) -> Self {
        Self {
            order: footprint.order,
            folds: footprint.folds,
            may_collide: footprint.may_collide,
            locks_in_order: footprint.locks_in_order,
            keys: Vec::new(),
            rivals: Vec::new(),
            deferred: Deferred::AtCommit,
            brakes: footprint.brakes.clone(),
        }
    }
}

fn by_event(pipeline: &Pipeline, plans: &[HandlerPlan], footprints: &[Footprint]) -> Option<Brake> {
    let mut handlers = pipeline.handlers.iter().zip(plans);
    handlers.find_map(|(handler, plan)| {
        let cause = plan
            .computed
            .iter()
            .find_map(|own| own.needs_turn(handler, footprints))?;
        let cause = format!("a computed key or rank of `{}` {cause}", handler.name);
        Some(Brake::new(cause, Some("compute it from the event alone")))
    })
}

fn share_home(one: &Footprint, other: &Footprint) -> bool {
    let homes = one.home.as_ref().zip(other.home.as_ref());
    let are_keyed = one.order == Order::ByKey && other.order == Order::ByKey;
    are_keyed && homes.is_some_and(|(one, other)| one.table.root == other.table.root)
}

/// Whether the handlers find a row by one key, and each keeps to columns of its own.
fn all_commute(footprints: &[Footprint], handlers: &[usize]) -> bool {
    let mut written = Vec::new();
    for &handler in handlers {
        let own = &footprints[handler];
        let first = &footprints[handlers[0]];
        let mut parts = own.key.iter().zip(&first.key);
        let has_same_key =
            own.key.len() == first.key.len() && parts.all(|(one, other)| are_alike(one, other));
        let columns = own
            .home
            .as_ref()
            .and_then(|home| home.private_columns.as_ref());
        match columns {
            Some(columns)
                if has_same_key && !columns.iter().any(|column| written.contains(&column)) =>
            {
                written.extend(columns);
            }
            _ => return false,
        }
    }
    true
}

/// Whether the two feed one column, and are compared in one way.
fn are_alike(one: &Fed, other: &Fed) -> bool {
    one.column == other.column
        && Operand {
            value: one.operand.value,
            ..other.operand.clone()
        } == one.operand
}

/// Why one handler's write could change what the other's does.
fn interaction(one: &Footprint, other: &Footprint) -> Option<String> {
    if one.order == Order::Last || other.order == Order::Last {
        return None;
    }
    let is_referenced =
        |touch: &Touch| touch.removes && !touch.table.links.referenced_columns.is_empty();
    let of_tables = |(first, second): (&Touch, &Touch)| {
        let names = [&first.table.name, &second.table.name];
        if !first.writes && !second.writes {
            None
        } else if first.table.root == second.table.root {
            Some(format!("both use {}", names[0]))
        } else if first.table.is_related_to(second.table) {
            Some(format!("{} and {} are related", names[0], names[1]))
        } else {
            (is_referenced(first) && is_referenced(second)).then(|| {
                format!(
                    "deletes from {} and {} may cascade to one table",
                    names[0], names[1]
                )
            })
        }
    };
    let mut pairs = one
        .tables
        .iter()
        .flat_map(|first| other.tables.iter().map(move |second| (first, second)));
    one.beyond
        .clone()
        .or(other.beyond.clone())
        .or_else(|| pairs.find_map(of_tables))
}

/// For each part of a foreign key, the parent's value and the child's.
type Link<'a> = Vec<(&'a Operand, &'a Operand)>;

/// The foreign keys through which alone the two handlers meet. `None` if they can meet in other ways.
fn family_links<'a>(parent: &'a Footprint, child: &'a Footprint) -> Option<Vec<Link<'a>>> {
    let above = parent.home.as_ref()?;
    let below = child.home.as_ref()?;
    let removes = parent.tables.iter().any(|touch| touch.removes);
    let foreign_keys = &below.table.links.foreign_keys;
    // A delete could then reach the child's rows through a third table, whatever their key.
    let has_other_path = foreign_keys
        .iter()
        .any(|key| key.ancestors.contains(&above.table.root));
    if above.changes_referenced_column
        || above.table.referenced.contains(&below.table.root)
        || removes && has_other_path
    {
        return None;
    }
    // Where parents are deleted, a child must not be able to move from one to another.
    let columns = if removes {
        &child.key[..]
    } else {
        below.columns
    };
    let direct = foreign_keys
        .iter()
        .filter(|key| key.parent == above.table.root);
    direct
        .map(|key| link(key, parent, below, columns))
        .collect()
}

fn link<'a>(
    key: &ForeignKey,
    parent: &'a Footprint,
    child: &Home,
    columns: &'a [Fed],
) -> Option<Link<'a>> {
    let is_whole_key =
        parent.home.as_ref()?.has_row_key && key.parent_columns.len() == parent.key.len();
    let operand = |among: &'a [Fed], column: &String| {
        let fed = among.iter().find(|fed| fed.column == *column)?;
        Some(&fed.operand).filter(|operand| operand.answers(Question::Equality))
    };
    let part = |(referenced, referring): (&String, &String)| {
        let pair = operand(&parent.key, referenced).zip(operand(columns, referring))?;
        (pair.0.family() == pair.1.family() && !child.table.links.trigger_may_set(referring))
            .then_some(pair)
    };
    let parts = key.parent_columns.iter().zip(&key.columns);
    parts
        .map(part)
        .collect::<Option<Link>>()
        .filter(|_| is_whole_key)
}

fn deferred(footprint: &Footprint, has_company: bool) -> Deferred {
    let meets_one = footprint.beyond.is_some()
        || footprint
            .tables
            .iter()
            .any(|touch| touch.writes && touch.table.links.has_deferred);
    match footprint.order {
        _ if !meets_one => Deferred::AtCommit,
        Order::Last => Deferred::AtCommit,
        Order::ByKey | Order::Appended if !has_company && !footprint.may_collide => {
            Deferred::AfterEachWave
        }
        _ => Deferred::AfterEachEvent,
    }
}
