//! The two servers.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use clap::Args;
use datafusion_pinot::staging::TemporaryFolder;
use datafusion_pinot::{local_path, parse_size, printable_lines};
use datafusion_pinot_ballista::{Ballista, executor_config, scheduler_config};
use datafusion_pinot_cli::{Cache, Cluster, Result, note};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

const BACKLOG: u32 = 1024;

/// Plans are decoded recursively.
const STACK_BYTES: usize = 32 << 20;

/// How long an executor waits for a scheduler that is starting.
const SCHEDULER_WITHIN: Duration = Duration::from_secs(30);

pub fn run(server: impl Future<Output = Result<()>>) -> Result<()> {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn"))
        .format(|out, record| {
            // A task's error can quote a value.
            let message = printable_lines(&record.args().to_string());
            writeln!(out, "[{} {:5} {}] {message}", out.timestamp(), record.level(), record.target())
        })
        .init();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    runtime.block_on(server)
}

#[derive(Args)]
struct Address {
    /// The address to listen on. Whoever can reach it can read and write whatever the executors can
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,

    /// The name by which other machines reach this one [default: the address of --bind]
    #[arg(long, value_name = "HOST")]
    external_host: Option<String>,
}

impl Address {
    fn listen(&self, port: u16) -> Result<(TcpListener, u16)> {
        let address = SocketAddr::new(self.bind, port);
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Connections inherit it. Without it, each of the scheduler's replies can wait 40 ms for an acknowledgement.
        socket.set_nodelay(true)?;
        socket.set_reuseaddr(cfg!(unix))?;
        let listener = socket
            .bind(address)
            .and_then(|()| socket.listen(BACKLOG))
            .map_err(|error| format!("{address}: {error}"))?;
        let port = listener.local_addr()?.port();
        Ok((listener, port))
    }

    /// As it stands in a URL.
    fn bind_host(&self) -> String {
        if self.bind.is_ipv6() { format!("[{}]", self.bind) } else { self.bind.to_string() }
    }

    /// With a wrong one, jobs would hang.
    fn external_host(&self) -> Result<String> {
        let own = (!self.bind.is_unspecified()).then(|| self.bind_host());
        Ok(self.external_host.clone().or(own).ok_or_else(|| format!("--bind {} needs --external-host", self.bind))?)
    }
}

#[derive(Args)]
pub struct Scheduler {
    /// The port for clients and executors; 0 takes a free one
    #[arg(long, default_value = "50050")]
    port: u16,

    #[command(flatten)]
    address: Address,

    /// Run a silent executor's tasks elsewhere after this long [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(4..))]
    executor_timeout: Option<u64>,
}

impl Scheduler {
    pub async fn serve(self) -> Result<()> {
        let (external_host, (listener, bind_port)) = (self.address.external_host()?, self.address.listen(self.port)?);
        let mut config = SchedulerConfig { external_host, bind_port, ..scheduler_config() };
        if let Some(seconds) = self.executor_timeout {
            (config.executor_timeout_seconds, config.no_executors_grace_period_seconds) = (seconds, seconds);
        }
        note(format_args!("scheduler at http://{}:{bind_port}", config.external_host));
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let server = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
        Ok(start_grpc_service_with_listener(listener, server).await?)
    }
}

#[derive(Args)]
pub struct Executor {
    /// The scheduler, as http://host:port
    #[arg(long, value_name = "URL", env = "DATAFUSION_PINOT_SCHEDULER", hide_env_values = true)]
    scheduler: String,

    /// The port from which clients and other executors fetch rows; 0 takes a free one
    #[arg(long, default_value = "50051")]
    port: u16,

    /// The port on which the scheduler sends tasks; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value = "0")]
    control_port: u16,

    #[command(flatten)]
    address: Address,

    /// How many tasks run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    cores: Option<usize>,

    /// Where to make the folder for shuffles and spills [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,

    /// Make sorts, joins and aggregates spill to disk above this size, such as 2G [default: 70% of the memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,

    #[command(flatten)]
    cache: Cache,

    #[command(flatten)]
    cluster: Cluster,
}

impl Executor {
    pub async fn serve(self) -> Result<()> {
        let (scheduler, host) = (Ballista::new(&self.scheduler)?, self.address.external_host()?);
        let (scheduler_host, scheduler_port) = scheduler.scheduler();
        // Ballista binds these itself, but would advertise a 0, and would report a clash only after joining.
        let (rows, control) = (self.address.listen(self.port)?, self.address.listen(self.control_port)?);
        let parent = match &self.work_dir {
            Some(folder) => local_path(folder, "--work-dir")?,
            None => std::env::temp_dir(),
        };
        let folder = TemporaryFolder::new_in(&parent).map_err(|error| format!("{}: {error}", parent.display()))?;
        // Ballista expects to find only its own files.
        let work = folder.path().join("work");
        std::fs::create_dir(&work).map_err(|error| format!("{}: {error}", work.display()))?;
        let worker = self.cluster.apply(self.cache.builder())?.build_worker(format!("{host}:{}", rows.1))?;

        let started = Instant::now();
        while let Err(error) = TcpStream::connect(format!("{scheduler_host}:{scheduler_port}")).await {
            if started.elapsed() > SCHEDULER_WITHIN {
                return Err(format!("the scheduler at {scheduler_host}:{scheduler_port}: {error}").into());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        note(format_args!("executor at {}", worker.name()));
        let defaults = executor_config(worker, work.to_str().ok_or("--work-dir is not UTF-8")?);
        let config = ExecutorProcessConfig {
            bind_host: self.address.bind_host(),
            external_host: Some(host),
            port: rows.1,
            grpc_port: control.1,
            scheduler_host: scheduler_host.to_owned(),
            scheduler_port,
            vcores: self.cores.unwrap_or(defaults.vcores),
            memory_pool_size: self.memory_limit,
            ..defaults
        };
        drop((rows, control));
        Ok(start_executor_process(Arc::new(config)).await?)
    }
}
