//! Reads the pipeline file that a command names.

use std::path::Path;
use std::sync::OnceLock;

use super::error::Error;
use crate::admin::Ledger;
use crate::config::{Pipeline, Problems};
use crate::model::custom::Functions;

/// This program's Rust handlers, which a file can name.
static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

pub fn set_functions(functions: Functions) {
    FUNCTIONS.get_or_init(|| functions);
}

pub fn load(file: &Path) -> Result<Pipeline, Problems> {
    Ok(Pipeline {
        functions: FUNCTIONS.get().cloned().unwrap_or_default(),
        ..Pipeline::load(file)?
    })
}

/// Fails if the file's database has no ledger.
pub async fn open_ledger(file: &Path) -> Result<Ledger, Error> {
    Ok(Ledger::open(load(file)?).await?)
}
