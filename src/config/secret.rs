//! A value that must not be shown: written in the pipeline, or kept in a file that may be rotated.

use std::path::{Path, PathBuf};

use super::disk::read_saved;
use super::keys;
use super::reader::Setting;
use super::yaml::Content;

const MAX_BYTES: usize = 1 << 20;

/// Has neither `Debug` nor `Display`, so that it cannot reach a log by accident.
#[derive(Clone)]
pub struct Secret(Kept);

#[derive(Clone)]
enum Kept {
    Inline(String),
    File(PathBuf),
}

impl Secret {
    /// Takes a value, such as `${PASSWORD}`, or `{ file: PATH }`. The file must be readable now.
    pub(super) fn read(setting: Setting) -> Option<Self> {
        if !matches!(setting.content(), Content::Map(_)) {
            return setting.text().map(|text| Self(Kept::Inline(text)));
        }
        let path = setting
            .section::<keys::SecretFile>()?
            .require("file", "/run/secrets/password")?;
        let secret = Self(Kept::File(path.text()?.into()));
        match secret.reveal() {
            Ok(_) => Some(secret),
            Err(cause) => path.refuse(cause, "check the path, and that this user may read it"),
        }
    }

    pub(super) fn inline(text: String) -> Self {
        Self(Kept::Inline(text))
    }

    /// The value as it is now: a file is read again on every call. The error names only the path.
    pub fn reveal(&self) -> Result<String, String> {
        match &self.0 {
            Kept::Inline(text) => Ok(text.clone()),
            Kept::File(path) => content(path)
                .map_err(|why| format!("cannot use the file {}: {why}", path.display())),
        }
    }
}

fn content(path: &Path) -> Result<String, String> {
    let bytes = read_saved(path, MAX_BYTES)
        .map_err(|error| error.to_string())?
        .ok_or("it is larger than 1 MiB")?;
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or("it is not UTF-8 text")?;
    // Editors and `echo` end a file with a line break that is no part of the secret.
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err("it is empty".to_owned()),
        text => Ok(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_anew_and_never_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let secret = Secret(Kept::File(file.path().into()));
        for (bytes, revealed) in [
            (&b" hunter2 \r\n"[..], Ok(" hunter2 ")),
            (b"two\nlines\n", Ok("two\nlines")),
            (b"\n", Err("it is empty")),
            (b"hunter2\0", Err("it is not UTF-8 text")),
            (b"hunter2\xe9", Err("it is not UTF-8 text")),
        ] {
            std::fs::write(&file, bytes).unwrap();
            let in_full = |why| format!("cannot use the file {}: {why}", file.path().display());
            assert_eq!(
                secret.reveal(),
                revealed.map(str::to_owned).map_err(in_full)
            );
        }
    }
}
