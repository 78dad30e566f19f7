//! How far back a chart looks.

use std::time::Duration;

use serde::Deserialize;
use strum::{EnumCount, IntoStaticStr, VariantArray, VariantNames};
use utoipa::ToSchema;

use crate::admin::activity;
use crate::model::named::named;

#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Deserialize,
    ToSchema,
    EnumCount,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
pub enum Range {
    #[default]
    #[serde(rename = "10m")]
    #[strum(serialize = "10m")]
    TenMinutes,
    #[serde(rename = "1h")]
    #[strum(serialize = "1h")]
    Hour,
    #[serde(rename = "6h")]
    #[strum(serialize = "6h")]
    SixHours,
    #[serde(rename = "24h")]
    #[strum(serialize = "24h")]
    Day,
}
named!(Range);

impl Range {
    pub fn span(self) -> Duration {
        match self {
            Self::TenMinutes => Duration::from_mins(10),
            Self::Hour => Duration::from_hours(1),
            Self::SixHours => Duration::from_hours(6),
            Self::Day => activity::KEPT,
        }
    }
}
