//! Reads a pipeline file's text, however an editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::Problem;

const MAX_BYTES: usize = 1 << 20;

pub fn read_text(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(|error| {
        Problem::new(0, format!("cannot read the file: {error}"), "check the path and its permissions")
    })?;
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(
            0,
            "the file is larger than 1 MiB",
            "check that this is the pipeline file, or split the pipeline",
        ));
    }
    let (encoding, mark_length) = encoding_rs::Encoding::for_bom(&bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[mark_length..]);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|character| character == '\0' || malformed && character == char::REPLACEMENT_CHARACTER) {
        Some(at) => Err(Problem::new(
            1 + text[..at].matches('\n').count(),
            "this line is not UTF-8 text",
            "save the file as UTF-8",
        )),
        None => Ok(text),
    }
}
