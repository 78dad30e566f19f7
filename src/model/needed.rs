//! What a table lacks for some event.

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NeededTable {
    pub schema: String,
    /// Qualified and quoted.
    pub name: String,
    pub exists: bool,
    /// Those to add, or to widen.
    pub columns: Vec<NeededColumn>,
    /// Of a table that does not exist.
    pub key: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NeededColumn {
    pub name: String,
    /// As SQL. `None` if the record does not say.
    pub of_type: Option<String>,
}

impl NeededTable {
    pub fn has_types(&self) -> bool {
        self.columns.iter().all(|column| column.of_type.is_some())
    }
}
