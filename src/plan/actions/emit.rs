//! `emit`: adds a message to the outbox.

use super::batch_sql::BatchSql;
use crate::config::{Body, Carried, Emit, Handler};
use crate::ledger::outbox;
use crate::model::value::PgType;
use crate::pg::reach::Reach;
use crate::pg::{Db, Param};
use crate::plan::error::{PlanError, refused};
use crate::plan::statement::{Answer, Statement, list, literal, relation};
use crate::plan::values::{expression, inputs, type_as_text};

/// Gives the values that `emit` and `rust` add their types. They are names, so any bytes will do.
pub fn type_added(
    handler: &Handler,
    added: impl IntoIterator<Item = usize>,
    types: &mut [Option<PgType>],
) {
    let carried = Carried::ALL
        .iter()
        .filter_map(|&carried| handler.carried(carried));
    for value in carried
        .chain(added)
        .filter(|&value| handler.values[value].field.sql().is_none())
    {
        types[value].get_or_insert_with(PgType::identifier);
    }
}

pub async fn compile(
    db: Db<'_>,
    handler: &Handler,
    emit: &Emit,
    types: &mut [Option<PgType>],
) -> Result<BatchSql, PlanError> {
    let names = || {
        emit.key
            .iter()
            .copied()
            .chain(emit.headers.iter().map(|(_, value)| *value))
            .chain([emit.kind])
    };
    type_added(handler, names(), types);
    let body = match &emit.body {
        Body::Whole(value) => vec![*value],
        Body::Members(members) => members.iter().map(|(_, value)| *value).collect(),
    };
    let used: Vec<usize> = names()
        .chain(body)
        .chain(
            Carried::ALL
                .iter()
                .filter_map(|&carried| handler.carried(carried)),
        )
        .collect();
    let values = inputs(handler, used.iter().copied());
    type_as_text(db, handler, &values, types).await?;

    let value = |value: usize| expression(handler, types, value, &|input| format!("e.v{input}"));
    let carried = |carried| handler.carried(carried).map(value).unwrap_or_default();
    let body = match &emit.body {
        Body::Whole(whole) => format!("to_json({})::text", value(*whole)),
        Body::Members(members) => {
            let member = |(name, member): &(String, usize)| {
                format!(
                    "{} || coalesce(to_json({})::text, 'null')",
                    literal(&format!("{}:", serde_json::Value::from(&**name))),
                    value(*member)
                )
            };
            format!(
                "'{{' || array_to_string(ARRAY[{}]::text[], ',') || '}}'",
                list(members, member)
            )
        }
    };
    let trace = [
        ("traceparent", carried(Carried::Traceparent)),
        ("tracestate", carried(Carried::Tracestate)),
    ];
    let headers = trace.into_iter().chain(
        emit.headers
            .iter()
            .map(|(name, header)| (name.as_str(), value(*header))),
    );
    let time = format!("coalesce({}::timestamptz, now())", carried(Carried::Time));
    let columns = [
        format!("{}::uuid", carried(Carried::MessageId)),
        outbox::destination_id(db.pipeline, &emit.destination).to_string(),
        time.clone(),
        handler.max_age.map_or("NULL::timestamptz".into(), |age| {
            format!("{time} + interval '{} milliseconds'", age.as_millis())
        }),
        format!("{}::text", value(emit.kind)),
        format!(
            "nullif(concat_ws(':', NULL{}), '')",
            emit.key
                .iter()
                .map(|&part| format!(", {}", value(part)))
                .collect::<String>()
        ),
        format!(
            "nullif(jsonb_strip_nulls(jsonb_build_object({})), '{{}}')",
            list(headers, |(name, value)| format!(
                "{}, {value}::text",
                literal(name)
            ))
        ),
        body,
        carried(Carried::Tenant),
        carried(Carried::Correlation),
        carried(Carried::EventId),
        format!("{}::uuid", carried(Carried::Receipt)),
        literal(&handler.name),
    ];
    let select = |many| {
        format!(
            "SELECT {} FROM {}",
            columns.join(", "),
            relation(&values, many)
        )
    };
    // The ledger's tables may not be there yet, so the rest of the statement cannot be tried.
    let tried = db
        .query(
            &select(true),
            &vec![&Vec::<&str>::new() as &dyn Param; values.len()],
        )
        .await;
    db.tolerate(tried).await?.map_err(|refusal| {
        refused(
            &refusal,
            handler.action_line,
            "the message cannot be made",
            "correct a value's `sql` or its `type`",
        )
    })?;

    let mut reach = Reach::default();
    let computed: Vec<usize> = used
        .into_iter()
        .filter(|&part| handler.inline_sql(part).is_some())
        .collect();
    if !computed.is_empty() {
        let sql = format!(
            "SELECT {} FROM {}",
            list(computed, value),
            relation(&values, false)
        );
        reach.add(db, &sql, values.len()).await?;
    }
    let statement = |many| {
        Statement::new(
            outbox::insert(db.schema, &select(many)),
            values.clone(),
            Answer::Nothing,
        )
    };
    Ok(BatchSql {
        for_one: statement(false),
        for_many: statement(true),
        is_ordered: !reach.tables.is_empty() || reach.beyond.is_some(),
        reach,
    })
}
