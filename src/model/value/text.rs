//! Values that go to Postgres as they were written.

use super::{Datum, Mismatch};

pub const HOLDS_NUL: &str = "holds a NUL character, which Postgres cannot store in text";

/// Appends `datum` to `out`.
pub fn text(datum: Datum, out: &mut String) -> Result<(), Mismatch> {
    let text = datum.text()?;
    if text.contains('\0') {
        return Err(HOLDS_NUL.into());
    }
    out.push_str(&text);
    Ok(())
}
