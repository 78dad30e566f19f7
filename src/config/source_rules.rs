//! The rules that tie a source to what the rest of the pipeline asks of it.

use super::{EventPart, Pipeline, Problem, Read, Segment, Selector, Source, order};

pub fn problems(pipeline: &Pipeline) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, source) in pipeline.sources.iter().enumerate() {
        let reads = pipeline.reads(index);
        problems.extend(reads.iter().filter_map(|read| read_problem(source, read)));
        problems.extend(split_problems(pipeline, index));
        problems.extend(age_problems(pipeline, index));
        problems.extend(order::problems(pipeline, index));
    }
    problems
}

/// Refuses a selector for something that the source's records never have, or that it does not keep.
fn read_problem(source: &Source, read: &Read) -> Option<Problem> {
    let name = &source.name;
    let selector = read.selector;
    let is_never_there = match selector {
        Selector::Origin(_) | Selector::Key(_) => source.topics.is_empty(),
        Selector::Header(_) => source.files.is_some() && source.format.is_plain(),
        Selector::File(_) => source.files.is_none(),
        _ => false,
    };
    if is_never_there && !read.is_optional {
        return Some(Problem::new(
            read.line,
            format!("the source `{name}` has no {selector}"),
            "select something else, or limit the handler with `sources`",
        ));
    }
    if let Selector::Body(path) = selector
        && !keeps(source, path)
    {
        return Some(Problem::new(
            read.line,
            format!("this reads {selector}, which the source `{name}` does not keep"),
            "add it to that source's `keep`",
        ));
    }
    None
}

fn keeps(source: &Source, path: &[Segment]) -> bool {
    match &source.keep {
        Some(kept) => kept.iter().any(|start| path.starts_with(start)),
        None => true,
    }
}

fn split_problems(pipeline: &Pipeline, index: usize) -> Option<Problem> {
    let source = &pipeline.sources[index];
    let mut waiting = pipeline
        .handlers
        .iter()
        .filter(|handler| handler.awaits_backfill);
    let handler = waiting.find(|handler| handler.sources.contains(&index))?;
    (source.split.is_some() && source.webhook.is_none()).then(|| {
        let cause = format!(
            "the source `{}` has `split`, and so cannot be backfilled",
            source.name
        );
        Problem::new(handler.line, cause, "remove `starts`")
    })
}

/// Refuses the settings that need an event's age, if the source gives no time.
fn age_problems(pipeline: &Pipeline, index: usize) -> Vec<Problem> {
    let source = &pipeline.sources[index];
    let is_kafka = !source.topics.is_empty();
    if is_kafka || source.event.part(EventPart::Time).is_some() {
        return Vec::new();
    }
    let problem = |key: &str| {
        let name = &source.name;
        let cause = format!(
            "`{key}` needs to know how old an event is, and the source `{name}` does not say"
        );
        Problem::new(source.line, cause, "add `time: $.field` under its `event`")
    };
    let mut problems = Vec::new();
    let retained = &pipeline.retention.0;
    if retained.iter().any(|(kept, _)| kept.follows_progress()) {
        problems.push(problem("retention"));
    }
    let has_max_age = pipeline
        .handlers
        .iter()
        .any(|handler| handler.max_age.is_some() && handler.sources.contains(&index));
    if has_max_age && source.files.is_some() {
        problems.push(problem("max_age"));
    }
    problems
}
