//! Spells any query's values, and values that a person has written for them, as JSON. Postgres
//! does both, so that two spellings of one value come out alike.

use tokio_postgres::Error;
use tokio_postgres::types::{Kind, Type};

use super::Db;

/// A query whose columns are known.
pub struct Query {
    /// Gives each row as an array of JSON texts.
    sql: String,
    pub columns: Vec<Column>,
}

pub struct Column {
    pub name: String,
    of_type: Type,
    /// The type's name in SQL.
    cast: String,
}

impl Query {
    /// `sql` is one statement, with no semicolon or comment at its end.
    pub async fn describe(db: Db<'_>, sql: &str) -> Result<Self, Error> {
        let statement = db.client.prepare(sql).await?;
        let described = statement.columns();
        let types: Vec<u32> = described.iter().map(|own| own.type_().oid()).collect();
        let name_types = "SELECT format_type(oid, -1) FROM unnest($1) AS t (oid)";
        let casts = db.query(name_types, &[&types]).await?;

        let mut columns = Vec::new();
        let mut aliases = Vec::new();
        let mut cells = Vec::new();
        for (index, (column, cast)) in described.iter().zip(casts).enumerate() {
            let column = Column {
                name: column.name().to_owned(),
                of_type: column.type_().clone(),
                cast: cast.try_get(0)?,
            };
            aliases.push(format!("c{index}"));
            cells.push(column.as_json(&format!("c{index}")));
            columns.push(column);
        }
        let aliases = match aliases.is_empty() {
            true => String::new(),
            false => format!("({})", aliases.join(", ")),
        };
        let cells = cells.join(", ");
        Ok(Self {
            sql: format!("SELECT ARRAY[{cells}]::text[] FROM ({sql}) AS query {aliases}"),
            columns,
        })
    }

    pub async fn rows(&self, db: Db<'_>) -> Result<Vec<Vec<String>>, Error> {
        let rows = db.query(&self.sql, &[]).await?;
        rows.iter().map(|row| row.try_get(0)).collect()
    }
}

impl Column {
    /// A value as the column would give it. It comes as `json`, and as `text` unless it is a list
    /// or a map. One that the column cannot hold stays as it is. Needs `begin_probing`.
    pub async fn respell(
        &self,
        db: Db<'_>,
        json: &str,
        text: Option<&str>,
    ) -> Result<String, Error> {
        let cast = &self.cast;
        let is_json = [Type::JSON, Type::JSONB].contains(&self.of_type);
        let is_array = matches!(self.of_type.kind(), Kind::Array(_));
        let (value, given) = match text {
            Some(text) if !is_json => (format!("$1::{cast}"), text),
            Some(text) if text.starts_with(['{', '[']) => ("$1::jsonb".to_owned(), text),
            None if is_array && is_flat_list(json) => {
                let elements = "SELECT jsonb_array_elements_text($1::jsonb)";
                (format!("ARRAY({elements})::{cast}"), json)
            }
            _ => ("$1::jsonb".to_owned(), json),
        };
        let sql = format!("SELECT {}", self.as_json(&value));
        match db.tolerate(db.query_one(&sql, &[&given]).await).await? {
            Ok(row) => row.try_get(0),
            Err(_) => Ok(json.to_owned()),
        }
    }

    fn as_json(&self, value: &str) -> String {
        // The padding of a char(n) does not count.
        let unpadded = if self.of_type == Type::BPCHAR {
            "::text"
        } else {
            ""
        };
        format!("coalesce(to_jsonb({value}{unpadded})::text, 'null')")
    }
}

fn is_flat_list(json: &str) -> bool {
    serde_json::from_str::<Vec<serde_json::Value>>(json)
        .is_ok_and(|items| !items.iter().any(serde_json::Value::is_array))
}
