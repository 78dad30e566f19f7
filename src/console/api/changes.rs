//! The changes that are done at once: pause, resume, accept, rewind and erase.

use axum::Json;
use serde::Deserialize;
use utoipa::ToSchema;

use super::outcome::{Outcome, change};
use crate::admin::{self, Entity};
use crate::console::auth::{Admin, Operator};
use crate::console::problem::{Answer, Problem};
use crate::console::words::{Figure, counted};

/// How many findings an answer names.
const SHOWN: usize = 50;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    /// Default: all.
    source: Option<String>,
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRequest {
    /// Default: all.
    source: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptRequest {
    what: Acceptable,
    /// With `sequence`. Default: each that is overdue.
    entity: Option<String>,
    tenant: Option<String>,
    source: Option<String>,
    /// With `gap`, where Kafka has no topic ids: the truncated topics were deleted and created again.
    #[serde(default)]
    recreated: bool,
    #[serde(default)]
    dry_run: bool,
    consent: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Acceptable {
    Gap,
    Change,
    Failures,
    Sequence,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RewindRequest {
    /// earliest, start, latest, group, an offset, a time, or an age such as 2h.
    to: String,
    topic: Option<String>,
    partition: Option<i32>,
    /// Allows a move behind the adopted start or what was pruned, or forward over unread records.
    #[serde(default)]
    force: bool,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EraseRequest {
    entity: String,
    tenant: Option<String>,
    source: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

/// Stop applying events, on every replica
#[utoipa::path(post, path = "/pause", request_body = PauseRequest, security(("token" = ["operator"])), responses((status = OK, body = Outcome)))]
pub async fn pause(
    Operator(visit): Operator,
    Json(request): Json<PauseRequest>,
) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        admin::pause::pause(
            visit.ledger(),
            request.source.as_deref(),
            request.reason.as_deref(),
        )
        .await?;
        Ok(Outcome::done("Paused. Nothing is lost meanwhile."))
    })
    .await
}

/// End what `pause` began
#[utoipa::path(post, path = "/resume", request_body = ResumeRequest, security(("token" = ["operator"])), responses((status = OK, body = Outcome)))]
pub async fn resume(
    Operator(visit): Operator,
    Json(request): Json<ResumeRequest>,
) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        admin::pause::resume(visit.ledger(), request.source.as_deref()).await?;
        Ok(Outcome::done("Resumed."))
    })
    .await
}

impl AcceptRequest {
    fn request(&self) -> Result<admin::accept::Request, Problem> {
        use admin::accept::Request;
        let entity = self.entity.clone().map(|name| Entity {
            parts: vec![name],
            tenant: self.tenant.clone(),
            source: self.source.clone(),
        });
        let is_narrowed = entity.is_some() || self.tenant.is_some() || self.source.is_some();
        match self.what {
            Acceptable::Sequence if entity.is_some() || !is_narrowed => {
                Ok(Request::Sequence(entity))
            }
            Acceptable::Gap if !is_narrowed => Ok(Request::Gap {
                recreated: self.recreated,
            }),
            Acceptable::Change if !is_narrowed => Ok(Request::Change),
            Acceptable::Failures if !is_narrowed => Ok(Request::Failures),
            _ => Err(Problem::bad_request(
                "`entity`, `tenant` and `source` name one entity, for `sequence`",
                "remove them, or give `entity`",
            )),
        }
    }
}

/// End a pause that needs a person, or skip missing numbers
#[utoipa::path(post, path = "/accept", request_body = AcceptRequest, security(("token" = ["admin"])), responses((status = OK, body = Outcome)))]
pub async fn accept(Admin(visit): Admin, Json(request): Json<AcceptRequest>) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        let preview = admin::accept::preview(visit.ledger(), request.request()?).await?;
        // The ends of busy topics move all the time.
        let consent = (request.what != Acceptable::Failures)
            .then(|| blake3::hash(preview.findings.join("\n").as_bytes()).to_string());
        if request.dry_run {
            let findings = counted(preview.findings.len() as u64, "finding");
            return Ok(Outcome {
                details: preview.findings.into_iter().take(SHOWN).collect(),
                consent,
                ..Outcome::preview(format!(
                    "This will accept {findings}, and cannot be undone."
                ))
            });
        }
        if request.consent.is_some() && request.consent != consent {
            return Err(Problem::conflict(
                "what there is to accept has changed since you looked",
                "look again",
            ));
        }
        let accepted = admin::accept::carry_out(visit.ledger(), preview).await?;
        let outcome = Outcome {
            details: accepted.findings.into_iter().take(SHOWN).collect(),
            ..Outcome::done("Accepted.")
        };
        Ok(outcome.with_released(accepted.released))
    })
    .await
}

/// Move the stored offsets
#[utoipa::path(post, path = "/rewind", request_body = RewindRequest, security(("token" = ["admin"])), responses((status = OK, body = Outcome)))]
pub async fn rewind(Admin(visit): Admin, Json(request): Json<RewindRequest>) -> Answer<Outcome> {
    use admin::rewind::{Move, Request, Target, carry_out, preview};
    change(visit, move |visit| async move {
        let to = Target::parse(&request.to)
            .map_err(|fix| Problem::bad_request("`to` is not a place in a topic", fix))?;
        let wanted = Request {
            to,
            topic: request.topic,
            partition: request.partition,
            force: request.force,
        };
        let preview = preview(visit.ledger(), &wanted).await?;
        let describe = |step: &Move| {
            format!(
                "{}/{} from {} to {}",
                step.topic, step.partition, step.from, step.to
            )
        };
        let moves = preview.moves().iter().take(SHOWN).map(describe);
        let details = preview.caveat().into_iter().chain(moves).collect();
        let outcome = if request.dry_run {
            Outcome::preview(format!(
                "This will read {} offsets again, and skip {} for good.",
                preview.offsets_read_again().figure(),
                preview.offsets_skipped().figure()
            ))
        } else {
            carry_out(visit.ledger(), preview).await?;
            Outcome::done("The offsets are moved.")
        };
        Ok(Outcome { details, ..outcome })
    })
    .await
}

/// Remove all that is readable of an entity from the ledger
#[utoipa::path(post, path = "/erase", request_body = EraseRequest, security(("token" = ["admin"])), responses((status = OK, body = Outcome)))]
pub async fn erase(Admin(visit): Admin, Json(request): Json<EraseRequest>) -> Answer<Outcome> {
    use admin::erase::{OUT_OF_REACH, carry_out, preview};
    change(visit, move |visit| async move {
        let entity = Entity {
            parts: vec![request.entity],
            tenant: request.tenant,
            source: request.source,
        };
        let preview = preview(visit.ledger(), &entity).await?;
        let mut outcome = match request.dry_run {
            true => Outcome::preview(format!("This will erase for ever {}.", preview.erased)),
            false => Outcome::done(format!(
                "Erased {}.",
                carry_out(visit.ledger(), &preview).await?
            )),
        };
        // Which payloads mention a text is a search of them, masked values included.
        outcome.details = match visit.sight().sees_everything() {
            true => left_behind(&preview.unattributed),
            false => vec![
                "`counterfoil erase --dry-run` names what mentions it and may be another's."
                    .to_owned(),
            ],
        };
        outcome
            .details
            .push(format!("Out of reach: {OUT_OF_REACH}."));
        Ok(outcome)
    })
    .await
}

fn left_behind(left: &admin::erase::Unattributed) -> Vec<String> {
    let ids = |ids: &[i64]| ids.iter().map(i64::to_string).collect::<Vec<_>>();
    let lists = [
        (
            "failures that mention it, and may be another's",
            ids(&left.failures),
        ),
        (
            "failures whose entity cannot be read",
            ids(&left.unreadable),
        ),
        (
            "messages that mention it, and may be another's",
            left.messages.clone(),
        ),
    ];
    let mut lines = Vec::new();
    for (what, ids) in lists.into_iter().filter(|(_, ids)| !ids.is_empty()) {
        lines.push(format!(
            "Left: {} {what}: {}.",
            ids.len(),
            ids[..ids.len().min(SHOWN)].join(", ")
        ));
    }
    if left.partial_rows > 0 {
        lines.push(format!(
            "Left: {} partial rows that hold others' values too.",
            left.partial_rows
        ));
    }
    lines
}
