//! What stands around each of a pipeline's pages.

use crate::config::{EventPart, Pipeline, Role};
use crate::console::auth::Visit;
use crate::console::http::API_ROOT;
use crate::console::words::link;

/// The path of each below the pipeline's, and its title.
const TABS: [(&str, &str); 5] = [
    ("", "Health"),
    ("/picture", "Picture"),
    ("/failures", "Failures"),
    ("/jobs", "Jobs"),
    ("/record", "Record"),
];

pub struct Frame {
    pub visit: Visit,
    /// The path of the pipeline's pages, and that of its API.
    pub base: String,
    pub api: String,
    tab: &'static str,
}

impl Frame {
    pub fn new(visit: Visit, tab: &'static str) -> Self {
        let slug = visit.site.slug();
        Self {
            base: format!("/p/{slug}"),
            api: format!("{}/pipelines/{slug}", API_ROOT),
            visit,
            tab,
        }
    }

    pub fn pipeline(&self) -> &Pipeline {
        self.visit.site.pipeline()
    }

    /// Each with whether it is the current one.
    pub fn tabs(&self) -> [(&str, &str, bool); 5] {
        TABS.map(|(path, title)| (path, title, title == self.tab))
    }

    pub fn is_operator(&self) -> bool {
        self.visit.role >= Role::Operator
    }

    pub fn is_admin(&self) -> bool {
        self.visit.role >= Role::Admin
    }

    pub fn has_tenants(&self) -> bool {
        self.pipeline()
            .sources
            .iter()
            .any(|source| source.event.part(EventPart::Tenant).is_some())
    }

    pub fn has_entities(&self) -> bool {
        self.pipeline()
            .sources
            .iter()
            .any(|source| source.has_entities())
    }

    /// The address of the search for an event or an entity.
    pub fn find(&self, text: &str, tenant: &Option<String>) -> String {
        link(
            &format!("{}/search", self.base),
            [("q", Some(text)), ("tenant", tenant.as_deref())],
        )
    }

    /// The address of a list's next page. `query` is that of its first.
    pub fn next(&self, path: &str, query: &impl serde::Serialize, cursor: &str) -> String {
        link(
            &link(&format!("{}{path}", self.base), query),
            [("cursor", cursor)],
        )
    }
}
