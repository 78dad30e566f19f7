//! A file's bytes as UTF-8, however it was compressed and encoded.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::piece::Unreadable;

const CHUNK: usize = 64 << 10;

/// Can be read any number of times, one after another.
pub struct Text {
    file: File,
    pub is_gzip: bool,
    pub encoding: &'static Encoding,
    /// The SHA-256 of its bytes, uncompressed, in hex.
    pub hash: String,
}

impl Text {
    /// Reads the whole file, and refuses it unless every byte is text.
    pub fn survey(mut file: File, given: Option<&'static Encoding>) -> Result<Self, Unreadable> {
        let mut start = Vec::new();
        file.rewind()?;
        (&file).take(4).read_to_end(&mut start)?;
        if start.starts_with(b"PK\x03\x04") || start == b"\xd0\xcf\x11\xe0" {
            return Err(Unreadable::new(
                "it is a workbook or a ZIP archive",
                "save it as CSV, or unpack it",
            ));
        }
        let mut text = Self {
            file,
            is_gzip: start.starts_with(b"\x1f\x8b"),
            encoding: UTF_8,
            hash: String::new(),
        };
        start.clear();
        text.bytes()?.take(4).read_to_end(&mut start)?;
        let by_content = match start[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, ..] | [_, 0, 0, 0] => {
                return Err(Unreadable::new(
                    "it is UTF-32, or no text at all",
                    "save it as UTF-8",
                ));
            }
            [_, 0, ..] => Some(UTF_16LE),
            [0, _, ..] => Some(UTF_16BE),
            _ => None,
        };
        let known = Encoding::for_bom(&start)
            .map(|(encoding, _)| encoding)
            .or(given)
            .or(by_content);
        text.encoding = known.unwrap_or(UTF_8);

        let mut decoder = text.encoding.new_decoder_without_bom_handling();
        let mut hasher = openssl::sha::Sha256::new();
        let mut bytes = BufReader::with_capacity(CHUNK, text.bytes()?);
        let mut decoded = "\0".repeat(4 * CHUNK);
        let mut offset = 0;
        let mut first_bad = None;
        let mut has_wide = false;
        loop {
            let chunk = bytes.fill_buf()?;
            let (result, read, written) =
                decoder.decode_to_str_without_replacement(chunk, &mut decoded, chunk.is_empty());
            let is_last = chunk.is_empty();
            hasher.update(&chunk[..read]);
            (offset, has_wide) = (
                offset + read,
                has_wide || !decoded.as_bytes()[..written].is_ascii(),
            );
            first_bad =
                first_bad.or(matches!(result, DecoderResult::Malformed(..)).then_some(offset));
            bytes.consume(read);
            if is_last {
                break;
            }
        }
        drop(bytes);
        text.hash = hex::encode(hasher.finish());
        match (first_bad, known) {
            (None, _) => Ok(text),
            (Some(_), None) if !has_wide => Ok(Self {
                encoding: WINDOWS_1252,
                ..text
            }),
            (Some(at), _) => Err(Unreadable::new(
                format!(
                    "it is {} in part, but not near byte {at}",
                    text.encoding.name()
                ),
                "save all of it as UTF-8, or name its encoding with `csv.encoding`",
            )),
        }
    }

    /// From the start, without a byte-order mark.
    pub fn reader(&self) -> io::Result<impl BufRead + '_> {
        let from = Some(self.encoding).filter(|&encoding| encoding != UTF_8);
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(from)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.bytes()?);
        Ok(BufReader::with_capacity(CHUNK, decoded))
    }

    fn bytes(&self) -> io::Result<Box<dyn Read + '_>> {
        (&self.file).rewind()?;
        Ok(if self.is_gzip {
            Box::new(MultiGzDecoder::new(&self.file))
        } else {
            Box::new(&self.file)
        })
    }
}
