//! The tables that the rebuilt handlers write, with their columns and what tells their rows apart.

use crate::admin::Error;
use crate::config::{Action, Handler, Pipeline, Sql, WriteMode};
use crate::pg::Db;
use crate::pg::catalog::{Table, UniqueIndex};
use crate::pg::copies::{self, Cascade, Name};
use crate::plan::operand::Operand;
use crate::plan::{HandlerPlan, Plan, Work};

pub struct Target {
    pub table: Table,
    pub name: Name,
    /// Those that a handler writes. For a mirror, the events add the rest.
    pub columns: Vec<String>,
    /// Whether some handler makes rows.
    pub gets_rows: bool,
    /// The columns by which a handler finds one row.
    row_keys: Vec<Vec<String>>,
    /// Those by which one finds all the rows of a list or a history, and is their only writer.
    pub parent_keys: Vec<Vec<String>>,
}

pub struct Targets {
    /// Parents before their children.
    pub tables: Vec<Target>,
    pub cascades: Vec<Cascade>,
}

pub fn statements(handler: &Handler) -> Vec<&Sql> {
    match &handler.action {
        Action::Sql(statements) => statements.iter().map(|statement| &statement.sql).collect(),
        Action::BatchSql(sql) => vec![sql],
        _ => Vec::new(),
    }
}

pub fn names_of(handler: &Handler, key: &[Operand]) -> Vec<String> {
    key.iter()
        .map(|part| handler.values[part.value].name.clone())
        .collect()
}

impl Targets {
    pub async fn find(
        db: Db<'_>,
        pipeline: &Pipeline,
        plan: &Plan,
        handlers: &[usize],
    ) -> Result<Self, Error> {
        let mut tables: Vec<Target> = Vec::new();
        for &index in handlers {
            let handler = &pipeline.handlers[index];
            let planned = &plan.handlers[index];
            let written = written_tables(handler, planned)?;
            for table in written {
                let known = tables.iter().position(|own| own.table.name == table.name);
                let place = known.unwrap_or(tables.len());
                if known.is_none() {
                    tables.push(Target {
                        table: table.clone(),
                        name: copies::name_of(db, table).await?,
                        columns: Vec::new(),
                        gets_rows: false,
                        row_keys: Vec::new(),
                        parent_keys: Vec::new(),
                    });
                }
                tables[place].add(handler, planned)?;
            }
        }
        let roots: Vec<u32> = tables.iter().map(|own| own.table.root).collect();
        // `referenced` is transitive, so a child has more of the others in it than its parent has.
        tables.sort_by_key(|Target { table, .. }| {
            let is_above = |root: &&u32| **root != table.root && roots.contains(root);
            table.referenced.iter().filter(is_above).count()
        });
        Ok(Self {
            tables,
            cascades: copies::cascades(db, roots).await?,
        })
    }

    pub fn names(&self) -> Vec<&str> {
        self.tables.iter().map(|own| &*own.table.name).collect()
    }

    pub fn with_root(&self, root: u32) -> Option<usize> {
        self.tables.iter().position(|own| own.table.root == root)
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.tables.iter().position(|own| own.table.name == name)
    }
}

fn written_tables<'a>(
    handler: &Handler,
    planned: &'a HandlerPlan,
) -> Result<Vec<&'a Table>, Error> {
    let name = &handler.name;
    let refuse = |cause: &str| {
        let fix =
            "leave it out; `counterfoil backfill` runs a handler over events that it has not seen";
        Err(Error::bad_request(format!("`{name}` {cause}"), fix))
    };
    let footprint = planned.work.action().footprint(handler);
    let touched = footprint.tables.iter().filter(|touch| touch.writes);
    let mut tables: Vec<&Table> = touched.map(|touch| touch.table).collect();
    match &planned.work {
        Work::Rust(_) => {
            return refuse("is Rust code, whose writes cannot be redirected to a copy");
        }
        _ if matches!(handler.action, Action::Emit(_)) => {
            return refuse("only sends messages, and a rebuild sends none");
        }
        Work::Mirror(mirror) if mirror.appends => {
            return refuse(
                "adds rows with whatever columns they have, so a copy could not be compared with them",
            );
        }
        Work::Mirror(_) => tables.retain(|table| !table.primary_key().is_empty()),
        _ => {}
    }
    if tables.is_empty() {
        return refuse(
            "names no table that it writes, so its effects cannot be redirected to a copy",
        );
    }
    if let Some(view) = tables.iter().find(|table| !table.is_plain) {
        return refuse(&format!(
            "writes through {}, so its effects cannot be redirected to a copy",
            view.name
        ));
    }
    Ok(tables)
}

impl Target {
    fn add(&mut self, handler: &Handler, planned: &HandlerPlan) -> Result<(), Error> {
        let stored = handler.values.iter().filter(|value| value.store);
        let mut columns: Vec<String> = stored.map(|value| value.name.clone()).collect();
        columns.extend(handler.soft_delete.clone());
        let key = |operands: &[Operand]| names_of(handler, operands);
        match (&planned.work, planned.work.write()) {
            (_, Some(write)) => {
                let mode = handler.action.mode();
                self.gets_rows |= mode != Some(WriteMode::Update);
                match mode {
                    Some(WriteMode::Replace) => self.parent_keys.push(key(&write.keys.of_row)),
                    _ => self.row_keys.push(key(&write.keys.of_row)),
                }
            }
            (Work::History(history), _) => {
                if let Action::History { until, .. } = &handler.action {
                    columns.push(until.clone());
                }
                self.gets_rows = true;
                let start = history.rank.iter().take(1).cloned();
                self.row_keys.push(key(&history
                    .key
                    .iter()
                    .cloned()
                    .chain(start)
                    .collect::<Vec<_>>()));
                self.parent_keys.push(key(&history.key));
            }
            (Work::Mirror(_), _) => {
                self.gets_rows = true;
                columns = self.table.primary_key().to_vec();
            }
            (Work::Insert(_), _) => self.gets_rows = true,
            _ => columns = self.columns_of_sql(handler)?,
        }
        for column in columns {
            let is_writable = self
                .table
                .column(&column)
                .is_some_and(|own| !own.is_generated);
            if is_writable && !self.columns.contains(&column) {
                self.columns.push(column);
            }
        }
        Ok(())
    }

    fn columns_of_sql(&mut self, handler: &Handler) -> Result<Vec<String>, Error> {
        let columns = self.table.columns.iter();
        let all: Vec<String> = columns.map(|column| column.name.clone()).collect();
        let bare_name = self.name.table.to_lowercase();
        let mut assigned = Vec::new();
        for sql in statements(handler) {
            let words = sql.words();
            if !words.contains(&bare_name) {
                continue;
            }
            self.gets_rows |= words.iter().any(|word| word == "insert");
            let Some(columns) = sql.assigned_columns(&self.name.table, &all) else {
                return Err(Error::bad_request(
                    format!(
                        "an INSERT of `{}` does not list its columns, so a rebuild cannot tell which to keep",
                        handler.name
                    ),
                    "write INSERT INTO table (column, …)",
                ));
            };
            assigned.extend(columns);
        }
        Ok(assigned)
    }

    /// What matches its rows to the copy's, and whether that finds only one.
    pub fn key(&self) -> (Vec<String>, bool) {
        let is_written = |names: &[String]| names.iter().all(|name| self.columns.contains(name));
        let is_filled = |name: &String| {
            self.table
                .column(name)
                .is_some_and(|column| column.not_null)
        };
        let is_usable = |index: &&UniqueIndex| {
            index.is_unique
                && !index.is_computed
                && is_written(&index.columns)
                && index.columns.iter().all(is_filled)
        };
        let indexes = self.table.indexes.iter().filter(is_usable);
        let index = indexes
            .max_by_key(|index| index.is_primary)
            .map(|index| &index.columns);
        let found = |keys: &'_ [Vec<String>]| {
            keys.iter()
                .find(|key| !key.is_empty() && is_written(key))
                .cloned()
        };
        match found(&self.row_keys).or(index.cloned()) {
            Some(key) => (key, true),
            None => (found(&self.parent_keys).unwrap_or_default(), false),
        }
    }
}
