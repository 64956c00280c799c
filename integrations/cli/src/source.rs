//! The flags that say where tables are and how to read them.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use datafusion::arrow::datatypes::DataType;
use datafusion_pinot::{Nulls, PinotCatalog, PinotCatalogBuilder, parse_size};

#[derive(Args)]
pub struct Source {
    /// A server's data directory, a deep store, a table, a segment or an archive: a path or an object-store URL.
    /// Or a controller, as pinot+http://host:9000
    location: PathBuf,

    /// Another server's directory; repeatable
    #[arg(long, value_name = "LOCATION")]
    also: Vec<PathBuf>,

    #[command(flatten)]
    cache: Cache,
}

/// The flags that say how this machine holds segments.
#[derive(Args)]
pub struct Cache {
    /// Read files into memory, for network file systems
    #[arg(long)]
    no_mmap: bool,

    /// Where archives are unpacked [default: datafusion-pinot in the user's cache folder]
    #[arg(long, value_name = "DIR", env = "DATAFUSION_PINOT_CACHE_DIR")]
    cache_dir: Option<PathBuf>,

    /// How much unpacked data to keep, such as 500M or 50G [default: 10G]
    #[arg(long, value_name = "SIZE", env = "DATAFUSION_PINOT_CACHE_SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,
}

/// The flags that say how to reach a Pinot cluster.
#[derive(Args)]
pub struct Cluster {
    /// Take tables, schemas and live segments from the cluster. For Basic credentials, put user:password@ in the URL
    #[arg(long, value_name = "URL")]
    controller: Option<String>,

    /// A Bearer token for the controller and the brokers
    #[arg(long, env = "PINOT_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// A header for the controller and the brokers, as 'Name: value'; repeatable
    #[arg(long, env = "PINOT_HEADER", hide_env_values = true)]
    header: Vec<String>,

    /// The limit on each call to the cluster
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = clap::value_parser!(u64).range(1..86_400))]
    timeout: u64,
}

#[derive(Args)]
struct Semantics {
    /// Pinot's own schema or table config JSON, or what `snapshot` saved; repeatable
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// The broker for consuming rows and for pinot_query, if not one that the controller names
    #[arg(long, value_name = "URL")]
    broker: Option<String>,

    /// State that the real-time tables have no upserts
    #[arg(long)]
    append_only: bool,

    /// Leave out rows that exist only in a server's memory
    #[arg(long)]
    committed_only: bool,

    /// Every stored row of every segment found, with no table semantics
    #[arg(long)]
    as_stored: bool,

    /// What the rows that Pinot marked as null show
    #[arg(long, value_enum, default_value = "null")]
    nulls: NullMode,

    /// Add $docId and $segmentName, and show stored columns whose names start with $
    #[arg(long)]
    virtual_columns: bool,

    /// Give a BIG_DECIMAL column a type, as price=38,10 or price=text; repeatable
    #[arg(long, value_name = "COLUMN=TYPE", value_parser = parse_decimal_type)]
    decimal_type: Vec<(String, DataType)>,

    /// Give text as Utf8 in place of Utf8View
    #[arg(long)]
    utf8: bool,

    /// Scan each segment in exactly one partition
    #[arg(long)]
    strict_partitions: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum NullMode {
    /// NULL
    Null,
    /// Pinot's placeholder values
    Defaults,
}

impl Source {
    pub fn builder(&self) -> PinotCatalogBuilder {
        let locations = std::iter::once(&self.location).chain(&self.also);
        locations
            .fold(self.cache.builder(), PinotCatalogBuilder::filesystem)
            .with_download_listener(crate::progress::downloads())
    }
}

impl Cache {
    /// A builder with these settings.
    pub fn builder(&self) -> PinotCatalogBuilder {
        let builder = PinotCatalog::builder().with_mmap(!self.no_mmap);
        let builder = self.cache_dir.iter().fold(builder, PinotCatalogBuilder::with_cache_dir);
        self.cache_size.into_iter().fold(builder, PinotCatalogBuilder::with_cache_size)
    }
}

impl Cluster {
    pub(crate) fn has_controller(&self) -> bool {
        self.controller.is_some()
    }

    /// Adds these settings to `builder`.
    pub fn apply(&self, builder: PinotCatalogBuilder) -> crate::Result<PinotCatalogBuilder> {
        let builder = self
            .controller
            .iter()
            .fold(builder, PinotCatalogBuilder::controller)
            .with_timeout(Duration::from_secs(self.timeout));
        let builder = self.token.iter().fold(builder, |builder, token| builder.with_bearer_token(token));
        // Clap would repeat a header that it rejects, and the header may be a secret.
        Ok(self.header.iter().try_fold(builder, |builder, header| builder.with_option("header", header))?)
    }
}

impl Semantics {
    fn apply(&self, builder: PinotCatalogBuilder) -> PinotCatalogBuilder {
        let builder = self
            .decimal_type
            .iter()
            .fold(builder, |builder, (column, data_type)| builder.with_decimal_type(column, data_type.clone()));
        let builder = self.config.iter().fold(builder, PinotCatalogBuilder::with_config);
        self.broker
            .iter()
            .fold(builder, PinotCatalogBuilder::with_broker)
            .with_append_only(self.append_only)
            .with_committed_only(self.committed_only)
            .with_as_stored(self.as_stored)
            .with_nulls(if matches!(self.nulls, NullMode::Null) { Nulls::Null } else { Nulls::Defaults })
            .with_virtual_columns(self.virtual_columns)
            .with_utf8(self.utf8)
            .with_strict_partitions(self.strict_partitions)
    }
}

/// Everything that decides a catalog's tables.
#[derive(Args)]
pub struct Tables {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    semantics: Semantics,
}

impl Tables {
    pub fn catalog(&self) -> crate::Result<PinotCatalog> {
        Ok(self.builder()?.build()?)
    }

    pub fn builder(&self) -> crate::Result<PinotCatalogBuilder> {
        Ok(self.semantics.apply(self.cluster.apply(self.source.builder())?))
    }
}

fn parse_decimal_type(text: &str) -> Result<(String, DataType), &'static str> {
    datafusion_pinot::parse_decimal_type(text).ok_or("expected COLUMN=PRECISION,SCALE or COLUMN=text")
}
