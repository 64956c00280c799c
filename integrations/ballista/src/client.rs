use std::sync::Arc;

use ballista_core::optimizer::with_ballista_optimizer_rules;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pinot::Export;
use futures::TryStreamExt;
use url::Url;

use crate::job;
use crate::remote::SendToBallista;
use crate::servers::for_ballista;

const DEFAULT_PORT: u16 = 50050;
const DEFAULT_CORES: usize = 16;

/// A Ballista cluster, as a client knows it. Nothing connects to it until a plan runs.
#[derive(Debug, Clone)]
#[must_use]
pub struct Ballista {
    host: String,
    port: u16,
    cores: usize,
}

impl Ballista {
    /// The cluster whose scheduler is at `host:port`, with or without `http://` or `df://`.
    pub fn new(scheduler: &str) -> Result<Self> {
        let address =
            ["http://", "df://"].iter().find_map(|scheme| scheduler.strip_prefix(scheme)).unwrap_or(scheduler);
        let is_bare = |url: &Url| {
            url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.path().len() <= 1
        };
        // It might hold a password, so the error does not repeat it.
        match Url::parse(&format!("df://{address}"))
            .ok()
            .filter(is_bare)
            .and_then(|url| Some((url.host_str()?.to_owned(), url.port())))
        {
            Some((host, port)) => Ok(Self { host, port: port.unwrap_or(DEFAULT_PORT), cores: DEFAULT_CORES }),
            None => plan_err!("the scheduler's address must be http://host:port, with no credentials or path"),
        }
    }

    /// States how many cores the executors have between them, in place of 16. It sets the number of tasks.
    pub fn with_cores(self, cores: usize) -> Self {
        // With one, DataFusion would partition no join.
        Self { cores: cores.max(2), ..self }
    }

    /// The scheduler's host and port.
    pub fn scheduler(&self) -> (&str, u16) {
        (&self.host, self.port)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    /// Runs `context`'s queries of Pinot tables on the cluster from now on. Call it once, after
    /// [`install`](datafusion_pinot::install).
    pub fn attach(&self, context: &SessionContext) {
        datafusion_pinot::distributed::split_scans(context);
        let shared = context.state_ref();
        let mut state = shared.write();
        *state = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().to_owned())
            .with_config(
                for_ballista(state.config().clone())
                    .with_target_partitions(self.cores)
                    .with_create_default_catalog_and_schema(false),
            )
            .with_optimizer_rules(with_ballista_optimizer_rules(state.optimizers()))
            .with_physical_optimizer_rule(Arc::new(SendToBallista(self.clone())))
            .build();
    }

    /// `export`, with its files written by the executors.
    pub fn export(&self, export: Export) -> Export {
        let (cluster, config) = (self.clone(), for_ballista(SessionConfig::new()));
        export.with_runner(self.cores, move |plan| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime
                .block_on(async { job::run(&cluster, plan, &config, &Default::default()).await?.try_collect().await })
        })
    }
}
