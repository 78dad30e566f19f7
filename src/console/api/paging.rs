//! Lists are paged by cursor, newest first.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::console::problem::Problem;

const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;

#[derive(Clone, Copy, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
    /// Up to 500. Default: 50.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor of the next page, unless this is the last. A short page need not be the last.
    pub next: Option<String>,
}

/// A query string with a cursor. An empty value counts as none, since that is what a form sends for a blank field.
pub struct Listing<T>(pub T, pub Paging);

/// For a list that has no filter.
#[derive(Deserialize)]
pub struct Unfiltered {}

impl Paging {
    /// The highest id that the page may have.
    pub fn last(self) -> i64 {
        self.cursor.unwrap_or(i64::MAX)
    }

    pub fn most(self) -> usize {
        self.limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE)
    }

    pub fn is_first(self) -> bool {
        self.cursor.is_none()
    }

    /// `items` has one more than the page takes, if there are more.
    pub fn page<T>(self, mut items: Vec<T>, id: impl Fn(&T) -> i64) -> Page<T> {
        let next = items.get(self.most()).map(|item| id(item).to_string());
        items.truncate(self.most());
        Page { items, next }
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Listing<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let (paging, rest): (Vec<&str>, Vec<&str>) = pairs
            .filter(|pair| {
                pair.split_once('=')
                    .is_some_and(|(_, value)| !value.is_empty())
            })
            .partition(|pair| pair.starts_with("cursor=") || pair.starts_with("limit="));
        Ok(Self(parse(&rest)?, parse(&paging)?))
    }
}

fn parse<T: DeserializeOwned>(pairs: &[&str]) -> Result<T, Problem> {
    serde_urlencoded::from_str(&pairs.join("&")).map_err(|error| {
        Problem::bad_request(
            format!("the query cannot be read: {error}"),
            "correct the address",
        )
    })
}
