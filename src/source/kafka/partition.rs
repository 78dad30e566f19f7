//! A partition, by its name.

use std::fmt;

use rdkafka::topic_partition_list::TopicPartitionListElem;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        Self {
            topic: topic.to_owned(),
            number,
        }
    }

    pub(super) fn of(element: &TopicPartitionListElem) -> Self {
        Self::new(element.topic(), element.partition())
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}
