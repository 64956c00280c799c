//! The session that the front ends share.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::{PinotSession, install};
use crate::discovery::DEFAULT_DATABASE;
use crate::{Dialect, PinotCatalog};

/// With less memory than this, a partition's sorts cannot merge what they have spilled.
const MIN_PARTITION_BYTES: u64 = 128 << 20;

/// The settings of [`PinotSession::standalone`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SessionSettings {
    /// The bytes above which sorts, joins and aggregates spill to disk.
    pub memory_limit: Option<u64>,
    /// Whose meanings the SQL has.
    pub dialect: Dialect,
    /// Leaves out what [`install`] adds to [`PinotSession::new`].
    pub no_rules: bool,
}

impl PinotSession {
    /// A session of its own on `catalog`, as the command line has: tables need no prefix, `SHOW TABLES` works, and a
    /// quoted path or URL of a Parquet, CSV or JSON file is a table.
    pub fn standalone(catalog: &PinotCatalog, settings: &SessionSettings) -> Result<Self> {
        let mut config = SessionConfig::new()
            .with_default_catalog_and_schema("pinot", DEFAULT_DATABASE)
            .with_create_default_catalog_and_schema(false)
            .with_information_schema(true);
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(bytes) = settings.memory_limit {
            runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(bytes as usize)));
            // DataFusion's own folder would outlast a signal. If none can be made, the first spill will say why.
            if let Ok(spills) = crate::staging::system_folder() {
                runtime = runtime.with_temp_file_path(spills.path());
                config.set_extension(Arc::new(spills));
            }
            // A hash join cannot spill.
            let options = config.options_mut();
            options.optimizer.prefer_hash_join = false;
            let execution = &mut options.execution;
            execution.target_partitions =
                execution.target_partitions.min((bytes / MIN_PARTITION_BYTES).max(1) as usize);
            execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(bytes as usize / 16);
        }
        #[cfg(feature = "object-store")]
        let runtime = runtime.with_object_store_registry(Arc::new(crate::remote::StoreRegistry::new(
            &catalog.discovery().network.stores,
        )));
        let context = SessionContext::new_with_config_rt(config, runtime.build_arc()?);

        let files = DynamicListTableFactory::default();
        files.session_store().with_state(context.state_weak_ref());
        let catalog = PinotCatalog::from_discovery(Arc::clone(catalog.discovery()));
        catalog.files.get_or_init(|| Arc::new(files));
        context.register_catalog("pinot", Arc::new(catalog));
        Ok(if settings.no_rules { Self::new(context) } else { install(&context) }.with_dialect(settings.dialect))
    }
}
