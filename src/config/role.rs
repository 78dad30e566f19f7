//! What a person may do in the console.

use serde::Serialize;
use strum::{IntoStaticStr, VariantArray, VariantNames};
use utoipa::ToSchema;

use crate::model::named::named;

/// Each may do all that those before it may.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    ToSchema,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}
named!(Role);
