//! Reads a pipeline file's text, however an editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::Problem;

const MAX_BYTES: usize = 1 << 20;

/// A file's bytes, as UTF-8 if it has a byte-order mark: Windows shells write UTF-16 when output
/// is redirected. `None` if it is larger than `limit`.
pub fn read_saved(path: &Path, limit: usize) -> std::io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Ok(None);
    }
    let Some((encoding, mark)) = encoding_rs::Encoding::for_bom(&bytes) else {
        return Ok(Some(bytes));
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    Ok(Some(
        text.as_ref()
            .map_or(&bytes[..], |text| text.as_bytes())
            .to_vec(),
    ))
}

pub fn read_text(path: &Path) -> Result<String, Problem> {
    let bytes = read_saved(path, MAX_BYTES)
        .map_err(|error| {
            Problem::new(
                0,
                format!("cannot read the file: {error}"),
                "check the path and its permissions",
            )
        })?
        .ok_or_else(|| {
            Problem::new(
                0,
                "the file is larger than 1 MiB",
                "check that this is the pipeline file, or split the pipeline",
            )
        })?;
    let (text, malformed) = encoding_rs::UTF_8.decode_without_bom_handling(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|character| {
        character == '\0' || malformed && character == char::REPLACEMENT_CHARACTER
    }) {
        Some(at) => Err(Problem::new(
            1 + text[..at].matches('\n').count(),
            "this line is not UTF-8 text",
            "save the file as UTF-8",
        )),
        None => Ok(text),
    }
}
