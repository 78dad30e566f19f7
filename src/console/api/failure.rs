//! One failure, with its payload.

use axum::Json;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use crate::admin::failures::list::{self, Contents, Listed};
use crate::admin::failures::offence;
use crate::admin::record::{self, Decision};
use crate::config::{Format, Mask, Selector, mask};
use crate::console::auth::{Operator, Visit};
use crate::console::payload::{Content, Lens};
use crate::console::problem::{Answer, Problem};
use crate::model::outcome::FailureReason;

#[derive(Serialize, ToSchema)]
pub struct FailureInFull {
    #[serde(flatten)]
    pub failure: Listed,
    /// The selectors of the values at fault, as far as that can be told.
    pub offending: Vec<String>,
    /// Whether it is an outgoing message, and not an event.
    pub is_message: bool,
    /// `null` for a viewer, as are the other contents.
    pub payload: Option<Content>,
    /// What it was before a correction.
    pub original_payload: Option<Content>,
    pub key: Option<Content>,
    pub headers: Vec<Header>,
}

#[derive(Serialize, ToSchema)]
pub struct Header {
    pub name: String,
    pub value: Option<Content>,
}

pub async fn find(visit: &Visit, id: i64) -> Result<Listed, Problem> {
    list::one(visit.ledger(), id).await?.ok_or_else(|| {
        Problem::not_found(
            format!("there is no failure {id}; one that a retry has applied leaves the list"),
            "search for its event's id",
        )
    })
}

pub fn is_message(failure: &Listed) -> bool {
    FailureReason::named(&failure.reason).is_some_and(FailureReason::is_of_message)
}

pub fn lens<'a>(visit: &'a Visit, failure: &Listed) -> Lens<'a> {
    let sources = &visit.site.pipeline().sources;
    let source = sources.iter().find(|source| source.name == failure.source);
    Lens {
        mask: visit.sight().mask(),
        is_json: source.is_none_or(|source| !matches!(source.format, Format::Text | Format::Bytes)),
        can_be_masked: !is_message(failure),
        corrected_at: failure.changed_at,
    }
}

/// The look goes on the record first, so that none is missed.
async fn look_at(visit: &Visit, failure: &Listed) -> Result<Contents, Problem> {
    let contents = list::show(visit.ledger(), failure).await?;
    if contents.payload.is_some() || contents.key.is_some() {
        record::add(
            visit.ledger(),
            Decision::Look {
                failure: failure.id,
            },
        )
        .await?;
    }
    Ok(contents)
}

impl FailureInFull {
    fn show(&mut self, contents: Contents, lens: &Lens, offending: &[Selector]) {
        let in_body = |selector: &Selector| match selector {
            Selector::Body(path) => Some(mask::names(path)),
            _ => None,
        };
        let offenders: Vec<_> = offending.iter().filter_map(in_body).collect();
        self.payload = contents.payload.map(|bytes| lens.show(&bytes, &offenders));
        self.original_payload = contents
            .original_payload
            .map(|bytes| lens.show(&bytes, &[]));

        let mask: &Mask = lens.mask;
        let is_made_by_handler = self.is_message && !mask.is_empty();
        let label = |selector: Selector, bytes: Vec<u8>| match is_made_by_handler
            || mask.hides(&selector)
        {
            true => Content::withheld("Masked"),
            false => Content::of_label(&bytes, mask),
        };
        self.key = contents
            .key
            .map(|bytes| label(Selector::Key(Vec::new()), bytes));
        for header in contents.headers {
            let name = String::from_utf8_lossy(&header.name).into_owned();
            let value = header
                .value
                .map(|bytes| label(Selector::Header(name.clone()), bytes));
            self.headers.push(Header { name, value });
        }
    }
}

/// One failure. An operator also gets its payload, and that goes on the record
#[utoipa::path(get, path = "/failures/{id}", security(("token" = ["viewer"])), responses((status = OK, body = FailureInFull)))]
pub async fn failure(visit: Visit, Path((_, id)): Path<(String, i64)>) -> Answer<FailureInFull> {
    let read = move |visit: Visit| async move {
        let row = find(&visit, id).await?;
        let offending = offence::selectors(visit.ledger(), &row).await?;
        let lens = lens(&visit, &row);
        let contents = match visit.sight().sees_payloads() {
            true => Some(look_at(&visit, &row).await?),
            false => None,
        };
        let mut full = FailureInFull {
            offending: offending.iter().map(Selector::to_string).collect(),
            is_message: is_message(&row),
            failure: visit.sight().failure(row),
            payload: None,
            original_payload: None,
            key: None,
            headers: Vec::new(),
        };
        if let Some(contents) = contents {
            full.show(contents, &lens, &offending);
        }
        Ok(Json(full))
    };
    visit.run(read).await
}

/// A failure's payload as a file, with its masked values replaced
#[utoipa::path(get, path = "/failures/{id}/payload", security(("token" = ["operator"])), responses((status = OK, content_type = "application/octet-stream")))]
pub async fn payload(
    Operator(visit): Operator,
    Path((_, id)): Path<(String, i64)>,
) -> Result<impl IntoResponse, Problem> {
    let read = move |visit: Visit| async move {
        let row = find(&visit, id).await?;
        let Some(bytes) = look_at(&visit, &row).await?.payload else {
            return Err(Problem::not_found(
                format!("failure {id} has no payload"),
                "see its page",
            ));
        };
        lens(&visit, &row).download(bytes)
    };
    let bytes = visit.run(read).await?;
    // Neither a browser nor a spreadsheet takes this for more than text.
    let attachment = format!("attachment; filename=\"failure-{id}.txt\"");
    Ok(([(header::CONTENT_DISPOSITION, attachment)], bytes))
}
