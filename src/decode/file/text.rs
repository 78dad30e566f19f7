//! A file's bytes as UTF-8, however it was compressed and encoded.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use file_format::FileFormat;
use flate2::read::MultiGzDecoder;

use super::piece::Unreadable;
use super::workbook;
use crate::config::{Format, Source};

const CHUNK: usize = 64 << 10;

/// Can be read any number of times, one after another.
pub struct Text {
    file: File,
    pub is_gzip: bool,
    /// Set if it is a workbook's sheet, as CSV.
    pub sheet: Option<String>,
    pub encoding: &'static Encoding,
    /// The SHA-256 of its bytes, uncompressed, in hex.
    pub hash: String,
}

impl Text {
    /// Reads the whole file, and refuses it unless every byte is text.
    pub fn survey(file: File, source: &Source) -> Result<Self, Unreadable> {
        let mut text = Self {
            file,
            is_gzip: false,
            sheet: None,
            encoding: UTF_8,
            hash: String::new(),
        };
        text.is_gzip = text.start()?.starts_with(b"\x1f\x8b");
        let mut hasher = openssl::sha::Sha256::new();
        text.each_chunk(|chunk| hasher.update(chunk))?;
        text.hash = hex::encode(hasher.finish());

        let start = text.start()?;
        if start.starts_with(b"PK\x03\x04") && !text.is_gzip && source.format == Format::Csv {
            let (sheet, csv) = workbook::as_csv(&text.file, &source.csv)?;
            return Ok(Self {
                file: csv,
                sheet: Some(sheet),
                ..text
            });
        }
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        refuse_binary(&start, marked.is_some())?;
        text.encoding = match marked.or(source.csv.encoding).or(unmarked_utf16(&start)) {
            Some(known) => known,
            None => text.guess_encoding()?,
        };
        text.require_valid()?;
        Ok(text)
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

    fn guess_encoding(&self) -> io::Result<&'static Encoding> {
        // The detector would say the same, many times more slowly.
        if self.first_malformed()?.is_none() {
            return Ok(UTF_8);
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        self.each_chunk(|chunk| _ = detector.feed(chunk, chunk.is_empty()))?;
        Ok(detector.guess(None, Utf8Detection::Deny))
    }

    /// The decoder would put U+FFFD for bad bytes, and say nothing.
    fn require_valid(&self) -> Result<(), Unreadable> {
        let Some(at) = self.first_malformed()? else {
            return Ok(());
        };
        let name = self.encoding.name();
        Err(Unreadable::new(
            format!("it is {name} in part, but not near byte {at}"),
            "save all of it as UTF-8, or name its encoding with `csv.encoding`",
        ))
    }

    fn first_malformed(&self) -> io::Result<Option<usize>> {
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
        let mut decoded = "\0".repeat(4 * CHUNK);
        let mut offset = 0;
        let mut is_malformed = false;
        self.each_chunk(|chunk| {
            if !is_malformed {
                let (result, read, _) = decoder.decode_to_str_without_replacement(
                    chunk,
                    &mut decoded,
                    chunk.is_empty(),
                );
                offset += read;
                is_malformed = matches!(result, DecoderResult::Malformed(..));
            }
        })?;
        Ok(is_malformed.then_some(offset))
    }

    /// The last one is empty.
    fn each_chunk(&self, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let mut bytes = self.bytes()?;
        let mut chunk = vec![0; CHUNK];
        loop {
            let length = bytes.read(&mut chunk)?;
            take(&chunk[..length]);
            if length == 0 {
                return Ok(());
            }
        }
    }

    fn start(&self) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.bytes()?.take(CHUNK as u64).read_to_end(&mut start)?;
        Ok(start)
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

/// Detectors for the web never choose it, and the first release loads it.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [_, 0, ..] => Some(UTF_16LE),
        [0, _, ..] => Some(UTF_16BE),
        _ => None,
    }
}

fn refuse_binary(start: &[u8], is_marked_as_text: bool) -> Result<(), Unreadable> {
    let format = FileFormat::from_bytes(start);
    // Text can begin as a format does, as a header `BMI` does as a bitmap.
    let is_binary = !is_marked_as_text
        && unmarked_utf16(start).is_none()
        && start.iter().any(|byte| (0..=8).contains(byte));
    let (what, fix) = match (format, start) {
        (_, [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..]) => {
            ("UTF-32, or no text at all", "save it as UTF-8")
        }
        (FileFormat::Zip, _) => (
            "a workbook or a ZIP archive",
            "unpack it; a workbook needs `format: csv`",
        ),
        (FileFormat::CompoundFileBinary, _) => (
            "a workbook in the old format, or one with a password",
            "save it as .xlsx with no password, or as CSV",
        ),
        (FileFormat::ArbitraryBinaryData, _) => return Ok(()),
        _ if is_binary => (format.name(), "export it as CSV or JSON Lines"),
        _ => return Ok(()),
    };
    Err(Unreadable::new(format!("it is {what}"), fix))
}
