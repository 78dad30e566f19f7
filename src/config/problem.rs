//! Errors in a pipeline file. Each names the line, the cause and the fix.

use std::fmt;

use utoipa::ToSchema;

use crate::model::pause::Pause;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, ToSchema)]
#[schema(as = Warning)]
pub struct Problem {
    /// 0 when the fault is with the file as a whole.
    pub line: usize,
    pub cause: String,
    pub fix: String,
}

/// Everything that is wrong with one file, in the order of its lines.
#[derive(Debug)]
pub struct Problems {
    pub file: String,
    pub problems: Vec<Problem>,
}

impl Problem {
    pub fn new(line: usize, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            line,
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    pub fn of_pause(line: usize, pause: Pause) -> Self {
        Self::new(line, &pause.cause, pause.advice())
    }
}

impl Problems {
    pub fn new(file: &str, mut problems: Vec<Problem>) -> Self {
        problems.sort();
        problems.dedup();
        Self {
            file: file.to_owned(),
            problems,
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Problem { line, cause, fix }) in self.problems.iter().enumerate() {
            let separator = if index > 0 { "\n" } else { "" };
            let line = if *line > 0 {
                format!(":{line}")
            } else {
                String::new()
            };
            write!(f, "{separator}{}{line}: {cause}\n  fix: {fix}", self.file)?;
        }
        Ok(())
    }
}

/// The name among `known` that `wrong` may be a misspelling of.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |name: &str| strsim::osa_distance(&name.to_lowercase(), &wrong.to_lowercase());
    known
        .into_iter()
        .min_by_key(|name| distance(name))
        .filter(|name| distance(name) <= 1 + name.len() / 3)
}

/// The fix for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(wrong, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "remove it".into(),
        None => format!("use one of {}", known.join(", ")),
    }
}
