//! The flags that name an entity.

use crate::admin::Entity;

#[derive(clap::Args)]
pub struct EntityFlags {
    /// The entity, as `event.entity` selects it; once for each part of a list
    #[arg(long, allow_negative_numbers = true)]
    pub entity: Vec<String>,
    /// The tenant, where the source defines one
    #[arg(long)]
    pub tenant: Option<String>,
    /// Look only in this source's scope
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
}

impl EntityFlags {
    pub fn named(&self) -> Option<Entity> {
        (!self.entity.is_empty()).then(|| Entity {
            parts: self.entity.clone(),
            tenant: self.tenant.clone(),
            source: self.source.clone(),
        })
    }

    pub fn are_given(&self) -> bool {
        !self.entity.is_empty() || self.tenant.is_some() || self.source.is_some()
    }
}
