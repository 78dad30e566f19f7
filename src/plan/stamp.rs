//! Fills in the values that a message takes from its event's receipt, which is made after the steps.

use uuid::Uuid;

use super::step::Step;
use crate::config::{Carried, Pipeline};
use crate::decode::event::identity::Receipt;
use crate::ledger::outbox;
use crate::model::key::Key;
use crate::model::value::clamped_instant;

/// Gives each message its id, the receipt's key and the event's time. The ids are made from `seed`.
pub fn stamp(
    pipeline: &Pipeline,
    steps: &mut [Step],
    receipt: Receipt,
    seed: impl Fn() -> Key,
    time_micros: Option<i64>,
) {
    for step in steps {
        let handler = &pipeline.handlers[step.handler];
        let Some(id_cell) = handler.carried(Carried::MessageId) else {
            continue;
        };
        let Some(receipt_cell) = handler.carried(Carried::Receipt) else {
            continue;
        };
        let Some(time_cell) = handler.carried(Carried::Time) else {
            continue;
        };

        let receipt_key = Uuid::from(receipt.key).to_string();
        step.row.fill(receipt_cell, &receipt_key);
        if let Some(micros) = time_micros {
            let time = clamped_instant(micros).to_string();
            step.row.fill(time_cell, &time);
        }

        let handler_seed = [&seed().to_bytes(), handler.name.as_bytes()].concat();
        let messages = if handler.for_each.is_some() {
            &mut step.items
        } else {
            std::slice::from_mut(&mut step.row)
        };
        for (index, message) in messages.iter_mut().enumerate() {
            let id = outbox::message_id(&handler_seed, index);
            message.fill(id_cell, &id.to_string());
        }
    }
}
