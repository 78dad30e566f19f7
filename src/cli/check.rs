//! `counterfoil check`.

use std::io;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::error::Error;
use super::{output, pipeline_file, samples};
use crate::admin::Ledger;
use crate::admin::check::{self, Explanation, Rehearsal, Report, Request, Verdict};
use crate::config::{Pipeline, Problem, nearest};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// Show what these events would write, then roll back: JSON Lines, a JSON array, or a YAML list of events as a case has them
    #[arg(long, value_name = "EVENTS")]
    sample: Option<PathBuf>,
    /// The source that the samples are from. Default: the first
    #[arg(long, value_name = "NAME", requires = "sample")]
    source: Option<String>,
    /// Say how each handler will run, why, and what would make it faster
    #[arg(long)]
    plan: bool,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::new(pipeline_file::load(&arguments.file)?)?;
    let pipeline = &ledger.pipeline;
    let request = Request {
        samples: arguments
            .sample
            .as_deref()
            .map(samples::read_events)
            .transpose()?,
        source: arguments.source,
        explains: arguments.plan,
    };
    let report = check::check(&ledger, request).await?;
    if json {
        output::json_line(&to_json(&report))?;
    } else {
        print(pipeline, &report)?;
    }

    let failed = report.failed_samples();
    if !report.problems.is_empty() {
        return Err(pipeline.problems(report.problems).into());
    }
    if failed > 0 {
        return Err(Error::Failed(format!("{failed} of the samples would fail")));
    }
    if !json {
        let file = &pipeline.file;
        let brokers = if report.lacks_brokers {
            ""
        } else {
            " and the brokers"
        };
        output::line(&format!(
            "{file} fits the database{brokers}. Nothing was written."
        ))?;
    }
    Ok(())
}

fn to_json(report: &Report) -> Value {
    let mut object = json!({ "problems": report.problems, "samples": report.samples });
    if !report.warnings.is_empty() {
        object["warnings"] = json!(report.warnings);
    }
    if !report.order.is_empty() {
        object["order"] = json!(report.order);
    }
    if let Some(plan) = &report.plan {
        object["plan"] = json!(plan);
    }
    object
}

fn print(pipeline: &Pipeline, report: &Report) -> io::Result<()> {
    report.plan.iter().flatten().try_for_each(print_plan)?;
    report.order.iter().try_for_each(print_verdict)?;
    for (number, sample) in (1..).zip(&report.samples) {
        print_sample(pipeline, number, sample)?;
    }
    if pipeline.is_ordered() && !report.samples.is_empty() {
        output::note(
            "samples apply as they are listed, and none is held; to try `order`, use `counterfoil test`",
            false,
        )?;
    }
    for Problem { line, cause, fix } in &report.warnings {
        output::line(&format!("{}:{line}: warning: {cause}", pipeline.file))?;
        output::line(&format!("  fix: {fix}"))?;
    }
    Ok(())
}

fn print_plan(plan: &Explanation) -> io::Result<()> {
    output::line(&format!("{}: {}", plan.handler, plan.description))?;
    if !plan.ordered_by_key_with.is_empty() {
        let others = plan.ordered_by_key_with.join(", ");
        output::line(&format!("  in order with {others}, where keys are equal"))?;
    }
    for brake in &plan.because {
        output::line(&format!("  because {}", brake.cause))?;
        if let Some(fix) = brake.fix {
            output::line(&format!("    faster: {fix}"))?;
        }
    }
    Ok(())
}

fn print_verdict(verdict: &Verdict) -> io::Result<()> {
    let summary = if verdict.depends_on_order {
        "can depend on arrival order"
    } else if verdict.relies_on_sequence {
        "follows `order: sequence`, and is the same in any order unless entities share a row"
    } else if verdict.ties_by_arrival {
        "is the same in any order, unless two ranks are equal"
    } else {
        "is the same in any order"
    };
    output::line(&format!("The result of {} {summary}", verdict.handler))?;
    for reason in &verdict.because {
        output::line(&format!("  because {}", reason.cause))?;
        if let Some(fix) = &reason.fix {
            output::line(&format!("    cure: {fix}"))?;
        }
    }
    Ok(())
}

fn print_sample(pipeline: &Pipeline, number: usize, sample: &Rehearsal) -> io::Result<()> {
    let why = match (&sample.failure, &sample.unwanted_type) {
        (Some(failure), _) => format!(": {failure}"),
        (None, Some(kind)) => match misspelling_of(pipeline, kind) {
            Some(near) => format!(": no handler wants this {kind}; is `{near}` misspelt?"),
            None => format!(": no handler wants this {kind}"),
        },
        (None, None) => String::new(),
    };
    output::line(&format!("Sample {number}: {}{why}", sample.outcome))?;
    for step in &sample.steps {
        let verb = if step.effect != "applied" {
            step.effect
        } else if step.deletes {
            "deletes"
        } else {
            "writes"
        };
        for row in &step.rows {
            output::line(&format!("  {} {verb} {}", step.handler, json!(row)))?;
        }
    }
    Ok(())
}

/// An entry of some handler's `types` that was probably meant to be `kind`.
fn misspelling_of<'a>(pipeline: &'a Pipeline, kind: &str) -> Option<&'a str> {
    let listed = pipeline.handlers.iter().flat_map(|handler| &handler.types);
    let near = nearest(kind, listed.map(String::as_str))?;
    // Being nearest is not enough: types share long stems, as `OrderPaid` and `OrderPlaced` do.
    let distance = strsim::osa_distance(&near.to_lowercase(), &kind.to_lowercase());
    (near != kind && distance <= 2).then_some(near)
}
