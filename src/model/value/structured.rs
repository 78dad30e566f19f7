//! Types that Postgres reads from a text of their own, and that producers send as JSON's structures.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::text::text;
use super::{Datum, Mismatch, PgType, array_element, time_parts};
use crate::model::json::{Json, Shape, Tape};

const WKB_LINE_STRING: u32 = 2;
const WKB_POLYGON: u32 = 3;

/// Appends `datum` to `out`. Text is left for Postgres to judge.
pub fn other(datum: Datum, to: &PgType, out: &mut String) -> Result<(), Mismatch> {
    let spelt = match (to.base_name(), datum) {
        ("hstore", Datum::Object(pairs)) => hstore(pairs),
        ("hstore", Datum::Text(json)) if json.starts_with('{') => hstore_in_json(json),
        ("bit" | "varbit", Datum::Bool(is_set)) => Some(u8::from(is_set).to_string()),
        ("timetz", Datum::Object(fields)) => time_parts::text_of_fields(fields),
        ("point", Datum::Object(fields)) => point(fields),
        ("circle", Datum::Object(fields)) => circle(fields),
        ("line", Datum::Object(fields)) => line(fields),
        (name @ ("box" | "lseg" | "path" | "polygon"), Datum::Object(fields)) => {
            figure(name, fields)
        }
        ("geometry" | "geography", Datum::Object(fields)) => geometry(fields),
        ("vector" | "halfvec", Datum::Array(numbers)) => vector(numbers),
        ("sparsevec", Datum::Object(fields)) => sparse_vector(fields),
        _ => None,
    };
    text(spelt.as_deref().map_or(datum, Datum::Text), out)
}

fn hstore_in_json(json: &str) -> Option<String> {
    let mut tape = Tape::default();
    hstore(tape.read(json.as_bytes(), 2, "").ok()?)
}

fn hstore(pairs: Json) -> Option<String> {
    let quoted = |json: Json| match Datum::from(json) {
        Datum::Null => Some("NULL".to_owned()),
        single => Some(array_element(&single.text().ok()?)),
    };
    let pair = |(name, value)| Some(format!("{}=>{}", quoted(name)?, quoted(value)?));
    joined(pairs.members().map(pair))
}

fn point(fields: Json) -> Option<String> {
    Some(format!(
        "({},{})",
        number(fields, "x")?,
        number(fields, "y")?
    ))
}

fn circle(fields: Json) -> Option<String> {
    let center = point(fields.member("center")?)?;
    Some(format!("<{center},{}>", number(fields, "radius")?))
}

fn line(fields: Json) -> Option<String> {
    let [a, b, c] = ["a", "b", "c"].map(|name| number(fields, name));
    Some(format!("{{{},{},{}}}", a?, b?, c?))
}

/// Debezium sends Postgres's own figures as well-known binary, with their type beside it.
fn figure(name: &str, fields: Json) -> Option<String> {
    let extension = |key| Some(fields.member("extensions")?.member(key)?.shape());
    if extension("type")? != Shape::Text(name) {
        return None;
    }
    let points = points(&well_known_binary(fields)?)?;
    Some(match (name, &points[..]) {
        ("box", [corner, _, opposite, _, _]) => format!("{corner},{opposite}"),
        ("lseg", [start, end]) => format!("[{start},{end}]"),
        // A ring ends where it began.
        ("polygon", [ring @ .., _]) => format!("({})", ring.join(",")),
        ("path", _) if extension("closed")? == Shape::Text("true") => {
            format!("({})", points.join(","))
        }
        ("path", _) => format!("[{}]", points.join(",")),
        _ => return None,
    })
}

/// Of a line string, or of a polygon with one ring, in little-endian order.
fn points(binary: &[u8]) -> Option<Vec<String>> {
    let (kind, rest) = binary.strip_prefix(&[1])?.split_first_chunk()?;
    let rest = match u32::from_le_bytes(*kind) {
        WKB_LINE_STRING => rest,
        WKB_POLYGON => rest.strip_prefix(&1u32.to_le_bytes())?,
        _ => return None,
    };
    let (count, rest) = rest.split_first_chunk()?;
    let (numbers, _) = rest.as_chunks::<8>();
    let (pairs, _) = numbers.as_chunks::<2>();
    let point = |pair: &[[u8; 8]; 2]| {
        let [x, y] = pair.map(f64::from_le_bytes);
        format!("({x:?},{y:?})")
    };
    (pairs.len() == u32::from_le_bytes(*count) as usize).then(|| pairs.iter().map(point).collect())
}

/// As PostGIS reads one.
fn geometry(fields: Json) -> Option<String> {
    let binary = hex::encode_upper(well_known_binary(fields)?);
    Some(match number(fields, "srid") {
        Some(srid) => format!("SRID={srid};{binary}"),
        None => binary,
    })
}

fn well_known_binary(fields: Json) -> Option<Vec<u8>> {
    match fields.member("wkb")?.shape() {
        Shape::Text(text) => STANDARD.decode(text).ok(),
        _ => None,
    }
}

fn vector(numbers: Json) -> Option<String> {
    Some(format!("[{}]", joined(numbers.elements().map(digits))?))
}

/// Connect writes a map whose keys are numbers as a list of pairs, and Avro as one of records.
fn sparse_vector(fields: Json) -> Option<String> {
    let entry = |pair: Json| {
        let index = pair.elements().next().or(pair.member("key"));
        let value = pair.elements().nth(1).or(pair.member("value"));
        Some(format!("{}:{}", digits(index?)?, digits(value?)?))
    };
    let list = fields
        .member("vector")
        .filter(|list| matches!(list.shape(), Shape::Array(_)))?;
    let entries = joined(list.elements().map(entry))?;
    Some(format!("{{{entries}}}/{}", number(fields, "dimensions")?))
}

fn number(fields: Json, name: &str) -> Option<String> {
    digits(fields.member(name)?)
}

fn digits(json: Json) -> Option<String> {
    match json.shape() {
        Shape::Number(text) | Shape::Text(text @ ("NaN" | "Infinity" | "-Infinity")) => {
            Some(text.to_owned())
        }
        _ => None,
    }
}

fn joined(parts: impl Iterator<Item = Option<String>>) -> Option<String> {
    Some(parts.collect::<Option<Vec<_>>>()?.join(","))
}
