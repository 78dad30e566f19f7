//! A pipeline on the orders, and the tables and handlers that several have in common.

use super::model::Check;
use crate::course::Course;
use crate::support::database::Database;
use crate::support::topic::Topic;

pub struct Pipeline {
    /// Statements, in order.
    pub tables: &'static [&'static str],
    /// Pieces of YAML, each starting a line. One that starts with no `-` adds to the one before.
    pub handlers: &'static [&'static str],
    pub checks: &'static [Check],
}

pub const EVENT: &str = "event: { id: $.id, type: $.type }";

pub const ORDERS: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, version bigint NOT NULL, status text, email text, total numeric)";
pub const LINE: &str =
    "CREATE TABLE line (id bigint, n int, sku text, quantity int, PRIMARY KEY (id, n))";
pub const SPEND: &str = "CREATE TABLE spend (customer bigint PRIMARY KEY, events bigint NOT NULL)";

/// Ends within `values`, so that a further piece can add one.
pub const UPSERT: &str = "
- name: order
  upsert: orders
  key: [id]
  newest_by: [version]
  values:
    id: $.order
    version: $.version
    status: $.status
    email: $.email
    total: $.total";

pub const REPLACE: &str = "
- name: lines
  replace: line
  for_each: $.lines
  key: [id]
  newest_by: [version]
  values:
    id: $.order
    version: { from: $.version, type: bigint, store: false }
    n: item.n
    sku: item.sku
    quantity: item.quantity";

pub const COUNT: &str = "
- name: spend
  values: { customer: $.customer }
  sql: INSERT INTO spend AS s VALUES (:customer, 1) ON CONFLICT (customer) DO UPDATE SET events = s.events + 1";

impl Pipeline {
    /// Every setting that is not in `settings` has its default.
    pub fn course(&self, partitions: i32, settings: &str) -> Course {
        let course = Course::new(Database::new(), Topic::new(partitions), None);
        course.database.run(&self.tables.join(";"));
        self.write_file(&course, EVENT, settings);
        course
    }

    /// `source` is the source's keys from `event` on.
    pub fn write_file(&self, course: &Course, source: &str, settings: &str) {
        let Topic { name, brokers, .. } = &course.topic;
        let url = &course.url;
        let handlers = self.handlers.join("\n");
        let text = format!(
            "name: race
database: {{ url: '{url}' }}
kafka: {{ brokers: '{brokers}', group: {name} }}
sources:
  - name: shop
    kafka: {{ topics: [{name}] }}
    {source}
handlers:
{handlers}
{settings}"
        );
        std::fs::write(course.pipeline_file(), text).unwrap();
    }
}
