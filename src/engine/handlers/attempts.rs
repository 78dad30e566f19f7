//! Runs many small attempts in a loop inside Postgres, and reports those that fail.
//!
//! Each is a subtransaction. One that fails leaves nothing, and the later ones see what the others wrote.

use std::time::Duration;

use serde::Deserialize;

use crate::engine::handlers::Fault;
use crate::pg::Db;
use crate::pg::error::Reported;
use crate::plan::statement::{joined, literal};

/// Bounds the report, which is one string.
const MOST_FAILURES: usize = 10_000;
/// The classes of SQLSTATE that say the server is in trouble, or that a lock is held.
const TROUBLE: &str = "'08', '25', '28', '40', '53', '55', '57', '58'";

/// Variables that a routine may set. No column has such a name.
pub const ROW: &str = "\"counterfoil row\"";
pub const COUNT: &str = "\"counterfoil count\"";
pub const FLAG: &str = "\"counterfoil flag\"";
/// Fails an attempt for its `COUNT`, with no error of Postgres's.
pub const REJECT: &str = "\"counterfoil rejects\" := true; RAISE 'rejected'";

/// Statements of PL/pgSQL, in which `$1` and so on are texts.
pub struct Routine {
    pub body: String,
    pub parameters: usize,
}

#[derive(Default)]
pub struct Attempts<'a> {
    /// For each attempt, the number of its first call. Postgres counts from 1.
    first_calls: Vec<i32>,
    /// For each call, its routine, and how many cells come before its own.
    routines: Vec<i32>,
    offsets: Vec<i32>,
    cells: Vec<Option<&'a str>>,
}

#[derive(Deserialize)]
pub struct Report {
    /// How many attempts were made, before time ran out or the server had trouble.
    pub made: usize,
    pub failed: Vec<Failed>,
}

#[derive(Deserialize)]
pub struct Failed {
    pub attempt: usize,
    pub call: usize,
    /// Set if the routine has rejected it.
    pub count: Option<u64>,
    code: String,
    message: String,
    detail: Option<String>,
    subject: Option<String>,
}

impl Failed {
    pub fn reported(&self) -> Reported<'_> {
        Reported {
            code: &self.code,
            message: &self.message,
            detail: self.detail.as_deref(),
            subject: self.subject.as_deref(),
        }
    }
}

impl<'a> Attempts<'a> {
    /// Starts the next attempt.
    pub fn begin(&mut self) {
        self.first_calls.push(self.routines.len() as i32 + 1);
    }

    /// Adds a call to it. Calls are numbered from 0, over all attempts.
    pub fn call(&mut self, routine: usize, cells: impl IntoIterator<Item = Option<&'a str>>) {
        self.routines.push(routine as i32);
        self.offsets.push(self.cells.len() as i32);
        self.cells.extend(cells);
    }

    pub async fn run(
        mut self,
        db: Db<'_>,
        routines: &[Routine],
        time: Duration,
    ) -> Result<Report, Fault> {
        if self.routines.is_empty() {
            return Ok(Report {
                made: self.first_calls.len(),
                failed: Vec::new(),
            });
        }
        // Marks where the last attempt ends.
        self.begin();
        // A block takes no parameters and returns nothing, so a cursor and a setting stand in.
        let cursor = "DECLARE counterfoil_attempts NO SCROLL CURSOR FOR SELECT $1, $2, $3, $4";
        db.execute(
            cursor,
            &[
                &self.first_calls,
                &self.routines,
                &self.offsets,
                &self.cells,
            ],
        )
        .await?;
        db.execute(&block(routines, time), &[]).await?;
        let sql = "SELECT current_setting('counterfoil.attempts')";
        let row = db.query_one(sql, &[]).await?;
        Ok(serde_json::from_str(row.try_get(0)?).unwrap_or(Report {
            made: 0,
            failed: Vec::new(),
        }))
    }
}

fn block(routines: &[Routine], time: Duration) -> String {
    // Its own variables are written `@name`, and get names that no column has.
    let own = |text: String| {
        let mut parts = text.split('@');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |all, part| {
            let rest = part.trim_start_matches(|letter: char| letter.is_ascii_lowercase());
            let name = &part[..part.len() - rest.len()];
            format!("{all}\"counterfoil {name}\"{rest}")
        })
    };
    let case = |(number, routine): (usize, &Routine)| {
        let parameters = joined(1..=routine.parameters, " ", |place| {
            format!("\"${place}\" text := @cells[@offset + {place}];")
        });
        let start = own(format!("WHEN {number} THEN DECLARE {parameters} BEGIN"));
        format!("{start} {}\n; END;", routine.body)
    };
    let before = own(format!(
        "#variable_conflict use_column
         DECLARE
             @cursor refcursor := 'counterfoil_attempts';
             @deadline timestamptz := clock_timestamp() + interval '{} milliseconds';
             @firsts int[]; @routines int[]; @offsets int[]; @cells text[];
             @made int := 0; @call int; @offset int; @failed json[] := '{{}}';
             @row record; @count bigint; @flag boolean; @rejects boolean := false;
             @detail text; @constraint text; @column text;
         BEGIN
             FETCH @cursor INTO @firsts, @routines, @offsets, @cells;
             CLOSE @cursor;
             FOR @attempt IN 1 .. cardinality(@firsts) - 1 LOOP
                 BEGIN
                     FOR @next IN @firsts[@attempt] .. @firsts[@attempt + 1] - 1 LOOP
                         @call := @next;
                         @offset := @offsets[@call];
                         CASE @routines[@call]",
        time.as_millis()
    ));
    let after = own(format!(
        "                END CASE;
                     END LOOP;
                 EXCEPTION WHEN OTHERS OR assert_failure THEN
                     EXIT WHEN left(SQLSTATE, 2) IN ({TROUBLE});
                     GET STACKED DIAGNOSTICS
                         @detail = PG_EXCEPTION_DETAIL, @constraint = CONSTRAINT_NAME, @column = COLUMN_NAME;
                     @failed := array_append(@failed, json_build_object(
                         'attempt', @attempt - 1, 'call', @call - 1, 'count', CASE WHEN @rejects THEN @count END,
                         'code', SQLSTATE, 'message', left(SQLERRM, 2000), 'detail', nullif(left(@detail, 2000), ''),
                         'subject', coalesce(nullif(@constraint, ''), nullif(@column, ''))
                     ));
                     @rejects := false;
                 END;
                 @made := @attempt;
                 EXIT WHEN cardinality(@failed) >= {MOST_FAILURES} OR clock_timestamp() > @deadline;
             END LOOP;
             PERFORM set_config('counterfoil.attempts', json_build_object('made', @made, 'failed', @failed)::text, true);
         END"
    ));
    let cases = joined(routines.iter().enumerate(), "\n", case);
    format!("DO {}", literal(&format!("{before}\n{cases}\n{after}")))
}
