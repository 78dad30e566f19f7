//! Has Postgres compute the values that must be known before a handler's statement runs.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Context, Fault, Revision, Task, due};
use crate::config::{Handler, Lookup};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Kind, PgType, Reading, Row, convert_stored};
use crate::plan::Step;
use crate::plan::computed::Computed;

/// The text of each of a query's inputs.
type Inputs<'a> = SmallVec<[Option<&'a str>; 2]>;

/// One computed value of one handler.
#[derive(Clone, Copy)]
struct Query<'a> {
    handler: &'a Handler,
    computed: &'a Computed,
    of_type: &'a PgType,
}

/// A cell that waits for its value: in one of the chosen steps, or in an item of that.
struct Blank {
    step: usize,
    item: Option<usize>,
    source: Source,
}

enum Source {
    /// The row of the query with this number.
    Answer(usize),
    /// The event has left out an input, so the column stays as it is.
    Kept,
    /// A lookup with nothing to look for.
    Null,
}

/// Gives each task that has such values a copy of its step that holds them.
pub async fn values(context: Context<'_>, tasks: &[Task<'_>]) -> Result<Revision, Fault> {
    let mut revision = Revision::default();
    for (index, planned) in context.plan.handlers.iter().enumerate() {
        if planned.computed.is_empty() {
            continue;
        }
        let chosen = due(tasks, |step| step.handler == index);
        let originals: Vec<&Step> = chosen.iter().map(|&task| tasks[task].step).collect();
        let mut steps: Vec<Step> = originals.iter().map(|&step| step.clone()).collect();
        for computed in &planned.computed {
            let Some(of_type) = &planned.types[computed.value] else {
                continue;
            };
            let query = Query {
                handler: &context.pipeline.handlers[index],
                computed,
                of_type,
            };
            let (blanks, questions) = query.blanks(&originals);
            let answers = query.ask(context, index, &questions).await?;
            for blank in blanks {
                let step = &mut steps[blank.step];
                let row = match blank.item {
                    Some(item) => &mut step.items[item],
                    None => &mut step.row,
                };
                if let Err(failure) = query.fill(row, blank.source, &answers) {
                    revision.refuse(&tasks[chosen[blank.step]], failure);
                }
            }
        }
        revision.steps.extend(chosen.into_iter().zip(steps));
    }
    Ok(revision)
}

impl Query<'_> {
    fn lookup(self) -> Option<Lookup> {
        self.handler.values[self.computed.value].lookup
    }

    fn name(&self) -> &str {
        &self.handler.values[self.computed.value].name
    }

    /// Also returns the inputs to ask about, each once unless the answer may vary.
    fn blanks<'s>(self, steps: &[&'s Step]) -> (Vec<Blank>, Vec<Inputs<'s>>) {
        let value = self.computed.value;
        let is_by_item = self.handler.reads_item(value);
        let mut blanks = Vec::with_capacity(steps.len());
        let mut questions = Vec::new();
        let mut numbers: HashMap<Inputs, usize> = HashMap::default();
        for (place, step) in steps.iter().enumerate() {
            if step.deletes && !self.handler.is_key_or_rank(value) {
                continue;
            }
            let items = step
                .items
                .iter()
                .enumerate()
                .filter(|_| is_by_item)
                .map(Some);
            for item in items.chain((!is_by_item).then_some(None)) {
                let cell = |value| step.cell(item.map(|(_, row)| row), value);
                let is_kept = |input| cell(Row::kept_flag(input)).is_some();
                let inputs: Inputs = self
                    .computed
                    .inputs
                    .iter()
                    .map(|&input| cell(input))
                    .collect();
                let mut add = || {
                    questions.push(inputs.clone());
                    questions.len() - 1
                };
                let source = if self.computed.parameters().any(is_kept) {
                    Source::Kept
                } else if self.lookup().is_some()
                    && inputs.len() > 1
                    && inputs.iter().all(Option::is_none)
                {
                    Source::Null
                } else if self.computed.volatile_function.is_some() {
                    Source::Answer(add())
                } else {
                    Source::Answer(*numbers.entry(inputs.clone()).or_insert_with(add))
                };
                blanks.push(Blank {
                    step: place,
                    item: item.map(|(place, _)| place),
                    source,
                });
            }
        }
        (blanks, questions)
    }

    async fn ask(
        self,
        context: Context<'_>,
        handler: usize,
        questions: &[Inputs<'_>],
    ) -> Result<Vec<Result<Option<String>, Failure>>, Fault> {
        if questions.is_empty() {
            return Ok(Vec::new());
        }
        let column = |input: usize| questions.iter().map(|inputs| inputs[input]).collect();
        let columns: Vec<_> = (0..self.computed.inputs.len()).map(column).collect();
        let rows = context.db.query_columns(&self.computed.sql, &columns).await;
        let rows = rows.map_err(|error| context.fault(error, Some(handler), None))?;
        let answer = |(row, inputs): (&tokio_postgres::Row, &Inputs)| {
            Ok(self.answer(&row.try_get::<_, Vec<_>>(0)?, inputs))
        };
        rows.iter().zip(questions).map(answer).collect()
    }

    fn answer(self, found: &[Option<&str>], inputs: &Inputs) -> Result<Option<String>, Failure> {
        match found {
            [] if self.lookup() == Some(Lookup::Waits) => Err(self.no_row(inputs)),
            [] | [None] => Ok(None),
            [Some(text)] => self.respelt(text).map(Some),
            _ => Err(self.failure(
                FailureReason::Rejected,
                "finds several rows; make the query's condition unique",
            )),
        }
    }

    /// Keys, ranks and times are compared as text, so they must be spelt as an event's are.
    fn respelt(self, text: &str) -> Result<String, Failure> {
        let is_time = matches!(self.of_type.kind, Kind::Date | Kind::Timestamp { .. });
        if !is_time && !self.handler.is_guarding(self.computed.value) {
            return Ok(text.to_owned());
        }
        let mut respelt = String::new();
        convert_stored(text, self.of_type, &Reading::default(), &mut respelt)
            .map_err(|why| self.failure(FailureReason::BadValue, &why))?;
        Ok(respelt)
    }

    fn fill(
        self,
        row: &mut Row,
        source: Source,
        answers: &[Result<Option<String>, Failure>],
    ) -> Result<(), Failure> {
        let value = self.computed.value;
        let text = match source {
            Source::Kept => {
                row.keep(value);
                return Ok(());
            }
            Source::Null => None,
            Source::Answer(number) => answers[number].as_ref().map_err(Failure::clone)?.as_ref(),
        };
        match text {
            Some(text) => row.fill(value, text),
            None if self.handler.is_guarding(value) => {
                return Err(self.failure(
                    FailureReason::MissingValue,
                    "is null, which a key or a rank can never be",
                ));
            }
            None => {}
        }
        Ok(())
    }

    fn no_row(self, inputs: &Inputs) -> Failure {
        let named = self.computed.inputs.iter().zip(inputs);
        let given: Vec<_> = named
            .filter(|(input, _)| **input != self.computed.value)
            .collect();
        let shown = |(input, text): &(&usize, &Option<&str>)| {
            format!(
                ", with {} = {}",
                self.handler.values[**input].name,
                text.unwrap_or("null")
            )
        };
        let why = format!(
            "finds no row{}",
            given.iter().map(shown).collect::<String>()
        );
        let awaited = given.iter().map(|(_, text)| text.map(str::to_owned));
        Failure {
            awaited: awaited.collect::<Option<_>>().unwrap_or_default(),
            ..self.failure(FailureReason::MissingParent, &why)
        }
    }

    fn failure(self, reason: FailureReason, why: &str) -> Failure {
        let what = match self.lookup() {
            Some(_) => "the lookup of",
            None => "the computed value",
        };
        Failure::new(reason, format!("{what} {} {why}", self.name())).about(self.name())
    }
}
