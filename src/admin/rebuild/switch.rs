//! Compares the copies with the real tables, and makes those equal in one transaction.

use std::time::Instant;

use super::report::Difference;
use super::work::Rebuild;
use crate::admin::Error;
use crate::admin::job::Held;
use crate::admin::job::replay::Replayer;
use crate::engine;
use crate::ledger::locks::{self, Mode};
use crate::ledger::workshop::Workshop;
use crate::ledger::{decisions, guards, handlers, pruning};
use crate::model::pause::{Pause, PauseReason};
use crate::model::planted::Planted;
use crate::pg::comparison::{Moment, Pair};
use crate::pg::{Db, quote};

#[derive(Default)]
pub struct Comparison {
    /// One for each target, as they were last compared.
    pub pairs: Vec<Pair>,
    /// From just before that.
    since: Option<Moment>,
    pub differences: Vec<Difference>,
    pub has_switched: bool,
    pub displaces_file: bool,
}

impl Comparison {
    /// Does most of the work while the pipeline runs.
    pub async fn refresh(&mut self, work: &Rebuild<'_>) -> Result<(), Error> {
        let compare = async |db: Db<'_>| self.compare(db, work, false).await;
        Ok(work.ledger.store.transact_at_length(compare).await?)
    }

    async fn compare(
        &mut self,
        db: Db<'_>,
        work: &Rebuild<'_>,
        is_final: bool,
    ) -> Result<(), Pause> {
        let now = Moment::now(db).await?;
        let pairs = pairs(db, work).await?;
        for (place, pair) in pairs.iter().enumerate() {
            let since = self.since.filter(|_| self.pairs.get(place) == Some(pair));
            match is_final {
                true => pair.settle(db, since).await?,
                false => pair.compare(db, since).await?,
            }
        }
        if !work.preview.request.dry_run {
            work.aside.workshop.compare_keys(db, self.since).await?;
        }
        self.pairs = pairs;
        self.since = Some(now);
        Ok(())
    }

    /// Finds the exact difference while the pipeline stands still. With the `job`, also removes it.
    pub async fn settle(
        &mut self,
        replayer: &mut Replayer<'_>,
        work: &Rebuild<'_>,
        job: Option<&Held<'_>>,
    ) -> Result<(), Error> {
        let Rebuild {
            ledger, preview, ..
        } = work;
        let mut stopped_at = Instant::now();
        let settle = async |db: Db<'_>| {
            let marked = guards::marked_tables(db).await?;
            if job.is_some()
                && preview
                    .plan
                    .marked_tables()
                    .any(|(space, _)| !marked.contains(&space))
            {
                locks::markers(db, Mode::Exclusive).await?;
            }
            stopped_at = Instant::now();
            let mut end = replayer.cursor().entry;
            if Planted::EarlySwitch.is_on() {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                locks::pipeline(db, Mode::Exclusive).await?;
            } else {
                let cut = replayer.last_round(db, work).await?;
                self.displaces_file = !cut.is_file_current;
                end = cut.end;
            }
            work.require_no_failure(false).await?;
            require_same_history(db, work).await?;
            if job.is_some() {
                // Readers go on. Other writers wait, and no row moves from where it was found.
                let lock = format!(
                    "LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE",
                    preview.targets.names().join(", ")
                );
                db.client.batch_execute(&lock).await.map_err(Pause::from)?;
            }
            self.compare(db, work, true).await?;
            self.differences.clear();
            for pair in &self.pairs {
                self.differences.push(Difference::of(db, pair).await?);
            }
            match job {
                Some(job) => self.switch(db, work, job, end).await,
                None => Ok(()),
            }
        };
        ledger.store.transact_at_length(settle).await?;
        self.has_switched = job.is_some();
        let milliseconds = stopped_at.elapsed().as_millis() as u64;
        tracing::info!(milliseconds, "the pipeline stood still for the comparison");
        Ok(())
    }

    async fn switch(
        &self,
        db: Db<'_>,
        work: &Rebuild<'_>,
        job: &Held<'_>,
        end: i64,
    ) -> Result<(), Error> {
        let Rebuild {
            ledger,
            preview,
            aside,
            ..
        } = work;
        self.require_safe_deletes(work)?;
        let silence = "SET LOCAL counterfoil.rebuilding = on";
        db.client
            .batch_execute(silence)
            .await
            .map_err(Pause::from)?;
        self.write(db, work).await?;
        aside
            .workshop
            .hand_over_keys(db, preview.targets.names())
            .await?;
        engine::adopt(db, &ledger.pipeline, &preview.plan).await?;
        if !preview.request.partial {
            for handler in preview
                .handlers
                .iter()
                .map(|&index| &ledger.pipeline.handlers[index])
            {
                let filters = engine::filters_of(&ledger.pipeline, handler);
                handlers::note_rebuild(db, &handler.name, filters, end).await?;
            }
        }
        let sum =
            |count: &dyn Fn(&Difference) -> i64| self.differences.iter().map(count).sum::<i64>();
        let outcome = format!(
            "{} rows changed, {} inserted, {} deleted",
            sum(&|own| own.changed),
            sum(&|own| own.missing),
            sum(&|own| deleted(own, work))
        );
        job.finish(db, &outcome).await
    }

    fn require_safe_deletes(&self, work: &Rebuild<'_>) -> Result<(), Error> {
        let targets = &work.preview.targets;
        for ((target, pair), difference) in targets
            .tables
            .iter()
            .zip(&self.pairs)
            .zip(&self.differences)
        {
            let name = &target.table.name;
            let mut cascades = targets
                .cascades
                .iter()
                .filter(|own| own.parent == target.table.root);
            let beyond = cascades.find(|own| targets.with_root(own.child).is_none());
            if let Some(cascade) = beyond.filter(|_| deleted(difference, work) > 0) {
                return Err(Error::failed(
                    format!(
                        "deleting {} rows of {name} would cascade to {}, which is not being rebuilt",
                        deleted(difference, work),
                        cascade.child_name
                    ),
                    "rebuild that table's handlers too, or delete those rows yourself; `--dry-run --json` lists them",
                ));
            }
            if !pair.is_unique
                && difference.missing > 0
                && difference.extra > 0
                && !work.preview.request.delete_extra
            {
                return Err(Error::failed(
                    format!(
                        "{name} has no unique key among the columns that are written, so a corrected row would stand beside the wrong one"
                    ),
                    "add --delete-extra, or give the table such a key",
                ));
            }
        }
        Ok(())
    }

    /// Deletes come first, since they free unique keys. Only a parent must wait for its children to move.
    async fn write(&self, db: Db<'_>, work: &Rebuild<'_>) -> Result<(), Error> {
        let tables = &work.preview.targets.tables;
        let with_extra = work.preview.request.delete_extra;
        let is_parent = |place: &usize| {
            let root = tables[*place].table.root;
            tables
                .iter()
                .any(|other| other.table.referenced.contains(&root))
        };
        let (parents, others): (Vec<usize>, Vec<usize>) =
            (0..tables.len()).rev().partition(is_parent);
        for place in others {
            self.pairs[place].delete(db, with_extra).await?;
        }
        for (pair, difference) in self.pairs.iter().zip(&self.differences) {
            let expected = (difference.changed + difference.missing) as u64;
            if expected > 0 && pair.write(db).await? != expected {
                return Err(Error::failed(
                    format!(
                        "a trigger or a rule has kept rows of {} from being written, and nothing was changed",
                        pair.table
                    ),
                    "disable it for the rebuild",
                ));
            }
        }
        for place in parents {
            self.pairs[place].delete(db, with_extra).await?;
        }
        Ok(())
    }
}

fn deleted(difference: &Difference, work: &Rebuild<'_>) -> i64 {
    difference.removed + difference.extra * i64::from(work.preview.request.delete_extra)
}

/// The copies must not hold what has been erased since they were made, or lack what has been pruned.
async fn require_same_history(db: Db<'_>, work: &Rebuild<'_>) -> Result<(), Error> {
    let Some(workshop) = Workshop::find(db, work.aside.job).await? else {
        let cause = "Postgres has restarted, and emptied the copies";
        return Err(Pause::new(PauseReason::DatabaseUnavailable, cause).into());
    };
    let is_erased = decisions::erasures(db).await? as i64 != workshop.erasures;
    let is_pruned =
        !work.preview.request.partial && pruning::horizons(db).await?.receipts.is_some();
    if is_erased || is_pruned {
        let cause = "an entity was erased, or receipts were pruned, during the rebuild; nothing was changed";
        return Err(Error::failed(cause, "run it again, with --partial"));
    }
    Ok(())
}

async fn pairs(db: Db<'_>, work: &Rebuild<'_>) -> Result<Vec<Pair>, Pause> {
    let workshop = &work.aside.workshop;
    let mirrored = workshop.mirrored(db).await?;
    let targets = work.preview.targets.tables.iter().zip(&work.aside.copies);
    let pair =
        |(place, (target, copy)): (usize, (&super::targets::Target, &super::aside::Copy))| {
            let table = &target.table;
            let (key, is_unique) = target.key();
            let is_compared = |(index, column): &(usize, &crate::pg::catalog::Column)| {
                let is_written = target.columns.contains(&column.name)
                    || mirrored.contains(&(place as i32, *index as i32));
                is_written && !key.contains(&column.name)
            };
            let others = table
                .columns
                .iter()
                .enumerate()
                .filter(is_compared)
                .map(|(_, column)| column);
            let columns = key
                .iter()
                .filter_map(|name| table.column(name))
                .chain(others);
            Pair {
                table: table.name.clone(),
                copy: copy.name.clone(),
                difference: format!("{}.difference_{place}", workshop.schema),
                columns: columns.cloned().collect(),
                key_width: key.len(),
                is_unique,
                removals: removals(work, place),
                filled_in: workshop.filled_in,
            }
        };
    Ok(targets.enumerate().map(pair).collect())
}

/// See [`Pair::removals`]. A partial rebuild deletes only what a repaired list no longer has.
fn removals(work: &Rebuild<'_>, place: usize) -> Vec<String> {
    let workshop = &work.aside.workshop;
    let target = &work.preview.targets.tables[place];
    let is_there = |names: &[String]| names.iter().all(|name| target.columns.contains(name));
    let of = |side: &str, names: &[String]| {
        let columns: Vec<String> = names
            .iter()
            .map(|name| format!("{side}.{}", quote(name)))
            .collect();
        columns.join(", ")
    };
    let is_rebuilt = workshop.filled_in.map_or("true".to_owned(), |moment| {
        format!("NOT {}", moment.wrote("c.xmin"))
    });
    let copy = &work.aside.copies[place].name;
    let has_other_list = |key: &Vec<String>| {
        format!(
            "EXISTS (SELECT FROM {copy} c WHERE ({}) = ({}) AND {is_rebuilt})",
            of("c", key),
            of("t", key)
        )
    };
    let parent_keys = target
        .parent_keys
        .iter()
        .filter(|key| !key.is_empty() && is_there(key));
    let mut removals: Vec<String> = parent_keys.map(has_other_list).collect();
    for (number, remover) in work.removers.iter().enumerate() {
        if remover.target == place && is_there(&remover.columns) && workshop.filled_in.is_none() {
            let keys = workshop.removed_keys(number, &remover.casts);
            removals.push(format!("({}) IN ({keys})", of("t", &remover.columns)));
        }
    }
    removals
}
