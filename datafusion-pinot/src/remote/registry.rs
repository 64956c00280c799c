//! Lets SQL name files in any store that a location can be in.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::ObjectStore;
use url::{Position, Url};

use super::Stores;

#[derive(Debug)]
pub(crate) struct StoreRegistry {
    registered: DefaultObjectStoreRegistry,
    stores: Arc<Stores>,
}

impl StoreRegistry {
    pub(crate) fn new(stores: &Arc<Stores>) -> Self {
        Self { registered: DefaultObjectStoreRegistry::new(), stores: Arc::clone(stores) }
    }
}

impl ObjectStoreRegistry for StoreRegistry {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.registered.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.registered
            .get_store(url)
            .or_else(|_| Ok(Arc::clone(self.stores.place(&url[..Position::BeforePath])?.store())))
    }
}
