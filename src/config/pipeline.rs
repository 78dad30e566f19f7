//! The top level of a pipeline file.

use std::collections::HashMap;
use std::path::Path;

use super::env::Lookup;
use super::keys;
use super::reader::{Reader, Setting};
use super::{
    Action, BatchLimits, Breaker, Console, Database, Destination, Format, Handler, Kafka, Limits,
    Problem, Problems, Registry, Retention, Retry, Source, Target, digest, disk, mask,
    matches_topic, source_rules, suggest, yaml,
};
use crate::model::custom::Functions;

#[derive(Clone)]
pub struct Pipeline {
    /// The path, as messages show it.
    pub file: String,
    /// The same for files that do the same with an event.
    pub digest: i64,
    pub name: String,
    pub name_line: usize,
    pub database: Database,
    pub kafka: Kafka,
    pub registry: Option<Registry>,
    pub sources: Vec<Source>,
    pub handlers: Vec<Handler>,
    pub destinations: Vec<Destination>,
    /// The name of the destination that each dead event is sent to.
    pub dead_letters: Option<String>,
    /// What `rust` can name.
    pub functions: Functions,
    pub batch: BatchLimits,
    /// `None` is `auto`.
    pub lanes: Option<usize>,
    pub limits: Limits,
    pub retry: Retry,
    pub breaker: Option<Breaker>,
    pub retention: Retention,
    pub console: Console,
}

impl Pipeline {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Self::load_with(path, &|name| std::env::var(name).ok())
    }

    pub fn load_with(path: &Path, variables: Lookup) -> Result<Self, Problems> {
        let name = path.display().to_string();
        let text = disk::read_text(path).map_err(|problem| Problems::new(&name, vec![problem]))?;
        Self::parse(&name, &text, variables)
    }

    pub fn parse(file: &str, text: &str, variables: Lookup) -> Result<Self, Problems> {
        let tree = yaml::parse(text).map_err(|problem| Problems::new(file, vec![problem]))?;
        let reader = Reader::new(variables);
        let pipeline = Self::read(file, reader.root(&tree));
        let mut problems = reader.take_problems();
        let Some(mut pipeline) = pipeline else {
            return Err(Problems::new(file, problems));
        };
        problems.extend(source_rules::problems(&pipeline));
        problems.extend(mask::problems(&pipeline));
        if !problems.is_empty() {
            return Err(Problems::new(file, problems));
        }
        pipeline.digest = digest::of(&tree, &pipeline);
        Ok(pipeline)
    }

    pub fn problems(&self, problems: Vec<Problem>) -> Problems {
        Problems::new(&self.file, problems)
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.sources
            .iter()
            .flat_map(|source| &source.topics)
            .map(String::as_str)
    }

    /// The index of the source that names `topic`, or else of the first with a pattern for it.
    pub fn source_of(&self, topic: &str) -> Option<usize> {
        let first = |matches: fn(&str, &str) -> bool| {
            self.sources
                .iter()
                .position(|source| source.topics.iter().any(|known| matches(known, topic)))
        };
        first(|name, topic| name == topic).or_else(|| first(matches_topic))
    }

    fn read(file: &str, root: Setting) -> Option<Self> {
        let section = root.section::<keys::Pipeline>()?;
        section.or("version", (), |version| {
            version.parsed("1, the only version that this release reads", |text| {
                (text == "1").then_some(())
            })
        });
        let name = section.require("name", "payroll").and_then(Setting::name);
        let database = section
            .require("database", "{ url: \"${DATABASE_URL}\" }")
            .and_then(Database::read);
        let group = name.clone().unwrap_or_default();
        let kafka = section.or(
            "kafka",
            Kafka {
                group: group.clone(),
                ..Kafka::default()
            },
            |kafka| Kafka::read(kafka, &group),
        );
        let destinations = section.or("destinations", Vec::new(), |list| {
            list.list(Destination::read)
        });
        let is_relay = section.get("destinations").is_some()
            && section.get("sources").or(section.get("handlers")).is_none();
        let conflicts = section.optional("conflicts", Setting::word).flatten();
        let sources = if is_relay {
            Some(Vec::new())
        } else {
            section
                .require("sources", "[…]")
                .and_then(|list| list.list(|source| Source::read(source, conflicts)))
        };
        let handlers = if is_relay {
            Some(Vec::new())
        } else {
            section
                .require("handlers", "[…]")
                .and_then(|list| list.list(|handler| Handler::read(handler, sources.as_deref())))
        };
        let batch = section.or("batch", BatchLimits::DEFAULT, BatchLimits::read);
        let usual = Limits::usual_for(sources.as_deref().unwrap_or_default());
        let limits = section.or("limits", usual, |limits| Limits::read(limits, usual));
        let retry = section.or("retry", Retry::DEFAULT, Retry::read);
        let breaker = section.or("breaker", Some(Breaker::DEFAULT), Breaker::read);
        let retention = section.or("retention", Retention::default(), Retention::read);
        let lanes = section.or("lanes", None, read_lanes);
        let console = section.or("console", Console::default(), Console::read);

        let sources = sources?;
        refuse_repeats(
            root,
            "source",
            sources.iter().map(|source| (&source.name, source.line)),
        );
        refuse_repeats(
            root,
            "topic",
            sources
                .iter()
                .flat_map(|source| source.topics.iter().map(|topic| (topic, source.line))),
        );
        refuse_repeats(
            root,
            "path",
            sources
                .iter()
                .filter_map(|source| Some((&source.webhook.as_ref()?.path, source.line))),
        );
        let mut handlers = handlers?;
        for Problem { line, cause, fix } in super::merge_rules::spread(&mut handlers) {
            root.at(line).refuse::<()>(cause, fix);
        }
        refuse_repeats(
            root,
            "handler",
            handlers.iter().map(|handler| (&handler.name, handler.line)),
        );
        let destinations = destinations?;
        refuse_repeats(
            root,
            "destination",
            destinations
                .iter()
                .map(|destination| (&destination.name, destination.line)),
        );
        refuse_unknown_destinations(root, &handlers, &destinations);
        let dead_letters = section.optional("failures", |failures| {
            read_dead_letters(failures, &sources, &destinations)
        });
        let sends_to_kafka = destinations
            .iter()
            .any(|destination| matches!(destination.target, Target::Kafka { .. }));
        if sends_to_kafka || sources.iter().any(|source| !source.topics.is_empty()) {
            section.require("kafka", "{ brokers: localhost:9092 }");
        }
        let registry = section.optional("registry", Registry::read);
        if sources.iter().any(|source| {
            source.format.needs_registry() || source.key_format.is_some_and(Format::needs_registry)
        }) {
            section.require("registry", "{ url: https://registry:8081 }");
        }
        let name = name?;
        let database = database?;
        let kafka = kafka?;
        Some(Self {
            file: file.to_owned(),
            digest: 0,
            name,
            name_line: section.get("name")?.line,
            database,
            kafka,
            registry: registry?,
            sources,
            handlers,
            destinations,
            dead_letters: dead_letters?,
            functions: Functions::default(),
            batch: batch?.for_rate(limits?.events_per_second),
            lanes: lanes?,
            limits: limits?,
            retry: retry?,
            breaker: breaker?,
            retention: retention?,
            console: console?,
        })
    }
}

/// `Some(None)` is `auto`.
fn read_lanes(setting: Setting) -> Option<Option<usize>> {
    setting.parsed("auto, or a whole number from 1 to 64", |text| {
        if text == "auto" {
            return Some(None);
        }
        let count = text.parse().ok()?;
        (1..=64).contains(&count).then_some(Some(count))
    })
}

fn read_dead_letters(
    failures: Setting,
    sources: &[Source],
    destinations: &[Destination],
) -> Option<String> {
    let section = failures.section::<keys::Failures>()?;
    let setting = section.require("publish_to", "dead-letters")?;
    let name = setting.text()?;
    let Some(destination) = destinations.iter().find(|own| own.name == name) else {
        let cause = format!("there is no destination named `{name}`");
        return setting.refuse(cause, suggest_destination(&name, destinations));
    };
    let mut read = sources.iter().flat_map(|source| &source.topics);
    match &destination.target {
        Target::Kafka { topic, .. } if read.any(|pattern| matches_topic(pattern, topic)) => setting
            .refuse(
                format!("this pipeline reads {topic}, so a dead letter would come round for ever"),
                "send them to a topic that no source matches",
            ),
        _ => Some(name),
    }
}

fn suggest_destination(name: &str, destinations: &[Destination]) -> String {
    match destinations {
        [] => "add it to `destinations`".into(),
        _ => suggest(name, destinations.iter().map(|own| own.name.as_str())),
    }
}

fn refuse_unknown_destinations(root: Setting, handlers: &[Handler], destinations: &[Destination]) {
    for handler in handlers {
        if let Action::Emit(emit) = &handler.action
            && destinations.iter().all(|own| own.name != emit.destination)
        {
            root.at(handler.action_line).refuse::<()>(
                format!("there is no destination named `{}`", emit.destination),
                suggest_destination(&emit.destination, destinations),
            );
        }
    }
}

fn refuse_repeats<'a>(root: Setting, what: &str, names: impl Iterator<Item = (&'a String, usize)>) {
    let mut first_lines = HashMap::new();
    for (name, line) in names {
        if let Some(first) = first_lines.insert(name, line) {
            root.at(line).refuse::<()>(
                format!("the {what} `{name}` is already named on line {first}"),
                format!("name each {what} once"),
            );
        }
    }
}
