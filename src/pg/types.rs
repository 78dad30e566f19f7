//! Looks up Postgres types.

use std::collections::HashMap;

use tokio_postgres::types::Type;

use super::Db;
use crate::model::pause::{Pause, PauseReason};
use crate::model::value::{Kind, Limit, PgType};

/// A type's oid and its modifier, such as a length; -1 for none.
pub type TypeRef = (u32, i32);

/// The types asked for, then those that they are domains over or arrays of.
const TYPES: &str = "
    WITH RECURSIVE wanted (oid, modifier) AS (
        SELECT * FROM unnest($1, $2)
        UNION
        SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
               CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE w.modifier END
        FROM wanted w JOIN pg_type t USING (oid) WHERE t.typtype = 'd' OR t.typinput = 'array_in'::regproc
    )
    SELECT w.oid, w.modifier, t.typname::text, t.typtype::text, t.typinput = 'array_in'::regproc, t.typdelim::text,
           CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE w.modifier END,
           format('%s.%I', t.typnamespace::regnamespace, t.typname), format_type(w.oid, nullif(w.modifier, -1))
    FROM wanted w JOIN pg_type t USING (oid)";

struct Described {
    name: String,
    class: String,
    is_array: bool,
    delimiter: char,
    inner: TypeRef,
    qualified: String,
    shown: String,
}

/// One type for each of `wanted`.
pub async fn resolve(db: Db<'_>, wanted: &[TypeRef]) -> Result<Vec<PgType>, Pause> {
    let (oids, modifiers): (Vec<u32>, Vec<i32>) = wanted.iter().copied().unzip();
    let mut described = HashMap::new();
    for row in db.query(TYPES, &[&oids, &modifiers]).await? {
        let description = Described {
            name: row.try_get(2)?,
            class: row.try_get(3)?,
            is_array: row.try_get(4)?,
            delimiter: row.try_get::<_, &str>(5)?.chars().next().unwrap_or(','),
            inner: (row.try_get(6)?, row.try_get(7)?),
            qualified: row.try_get(8)?,
            shown: row.try_get(9)?,
        };
        described.insert((row.try_get(0)?, row.try_get(1)?), description);
    }
    let dropped = || {
        Pause::new(
            PauseReason::SchemaMismatch,
            "a type was dropped while it was being read",
        )
    };
    wanted
        .iter()
        .map(|&wanted| build(wanted, &described).ok_or_else(dropped))
        .collect()
}

/// The type that `name` spells in SQL, if any.
pub async fn named(db: Db<'_>, name: &str) -> Result<Option<TypeRef>, Pause> {
    let Ok(row) = db
        .tolerate(db.query_one("SELECT to_regtype($1)::oid", &[&name]).await)
        .await?
    else {
        return Ok(None);
    };
    let Some(oid) = row.try_get(0)? else {
        return Ok(None);
    };
    if !name.contains('(') {
        return Ok(Some((oid, -1)));
    }
    // `to_regtype` has shown that this is a type's name and nothing more, but drops the modifier.
    let statement = db.client.prepare(&format!("SELECT NULL::{name}")).await?;
    Ok(statement
        .columns()
        .first()
        .map(|column| (oid, column.type_modifier())))
}

fn build((oid, modifier): TypeRef, all: &HashMap<TypeRef, Described>) -> Option<PgType> {
    let this = all.get(&(oid, modifier))?;
    let shown = this.shown.clone();
    if this.class == "d" {
        return Some(PgType {
            shown,
            constrained: true,
            is_domain: true,
            ..build(this.inner, all)?
        });
    }
    let kind = if this.is_array {
        Kind::Array {
            element: Box::new(build(this.inner, all)?),
            delimiter: all.get(&this.inner)?.delimiter,
        }
    } else {
        scalar_kind(oid, modifier, this)
    };
    let rounds = modifier >= 0
        && matches!(
            kind,
            Kind::Numeric | Kind::Time | Kind::Timestamp { .. } | Kind::Interval
        );
    let constrained = modifier >= 0 && !matches!(kind, Kind::Time | Kind::Timestamp { .. });
    Some(PgType {
        limit: limit(&kind, modifier),
        is_domain: false,
        kind,
        cast: if rounds {
            shown.clone()
        } else {
            this.qualified.clone()
        },
        shown,
        constrained,
    })
}

fn limit(kind: &Kind, modifier: i32) -> Option<Limit> {
    // A modifier counts the four bytes of a value's header. A numeric's has its precision above its scale.
    let modifier = usize::try_from(modifier).ok()?.checked_sub(4)?;
    match kind {
        Kind::Text | Kind::PaddedText => Some(Limit::Characters(modifier)),
        Kind::Numeric => {
            let precision = modifier >> 16;
            let scale = modifier & 0xffff;
            // A negative scale is stored as a large one.
            precision.checked_sub(scale).map(Limit::Digits)
        }
        _ => None,
    }
}

fn scalar_kind(oid: u32, modifier: i32, described: &Described) -> Kind {
    let precision = u32::try_from(modifier).unwrap_or(6);
    match Type::from_oid(oid) {
        Some(Type::INT2) => Kind::Integer { bits: 16 },
        Some(Type::INT4) => Kind::Integer { bits: 32 },
        Some(Type::INT8) => Kind::Integer { bits: 64 },
        Some(Type::NUMERIC) => Kind::Numeric,
        Some(Type::FLOAT4) => Kind::Float { bits: 32 },
        Some(Type::FLOAT8) => Kind::Float { bits: 64 },
        Some(Type::BOOL) => Kind::Bool,
        Some(Type::TEXT | Type::VARCHAR) => Kind::Text,
        Some(Type::BPCHAR) => Kind::PaddedText,
        Some(Type::UUID) => Kind::Uuid,
        Some(Type::DATE) => Kind::Date,
        Some(Type::TIME) => Kind::Time,
        Some(Type::TIMESTAMP) => Kind::Timestamp {
            zoned: false,
            precision,
        },
        Some(Type::TIMESTAMPTZ) => Kind::Timestamp {
            zoned: true,
            precision,
        },
        Some(Type::INTERVAL) => Kind::Interval,
        Some(Type::JSON) => Kind::Json { binary: false },
        Some(Type::JSONB) => Kind::Json { binary: true },
        Some(Type::BYTEA) => Kind::Bytea,
        _ if described.class == "e" => Kind::Enum,
        _ if described.name == "citext" => Kind::CaselessText,
        _ => Kind::Other,
    }
}
