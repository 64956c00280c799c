mod network;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use datafusion::arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, validate_decimal_precision_and_scale};
pub(crate) use network::Network;
use pinot_segment::{Access, ArchiveCache};

use crate::config::Configs;
use crate::discovery::{Discovery, Files, Opener};
use crate::options::{Nulls, Options, parse_decimal_type, parse_size};
use crate::thresholds::Thresholds;
use crate::{PinotCatalog, PinotError, Progress, local_path};

const DEFAULT_CACHE_BYTES: u64 = 10 << 30;

/// The sources and settings of a [`PinotCatalog`]. Each method has a flag of the same meaning on the command line.
///
/// It has no `Debug` form, since it can hold credentials.
#[derive(Clone, Default)]
#[must_use]
pub struct PinotCatalogBuilder {
    locations: Vec<PathBuf>,
    configs: Vec<PathBuf>,
    network: network::Settings,
    progress: Progress,
    cache_dir: Option<PathBuf>,
    cache_bytes: Option<u64>,
    options: Options,
}

impl PinotCatalogBuilder {
    /// Reads a server's data directory, a deep store, a table, a segment or an archive: a path, or with the feature
    /// `object-store`, a URL. `pinot+http://host:9000` is the same as giving that [controller](Self::controller).
    ///
    /// Call it again for other servers' directories: they form one catalog, with one copy of each replica.
    pub fn filesystem(mut self, location: impl AsRef<Path>) -> Self {
        match location.as_ref().to_str().and_then(|text| text.strip_prefix("pinot+")).filter(|url| url.contains("://"))
        {
            Some(controller) => self.network.controller = Some(controller.to_owned()),
            None => self.locations.push(location.as_ref().to_owned()),
        }
        self
    }

    /// Reads Pinot's own schema or table config JSON, or what a snapshot saved. Call it once for each file.
    pub fn with_config(mut self, file: impl Into<PathBuf>) -> Self {
        self.configs.push(file.into());
        self
    }

    /// States that the REALTIME tables have no upserts, which their files cannot show.
    pub fn with_append_only(mut self, append_only: bool) -> Self {
        self.options.append_only = append_only;
        self
    }

    /// Reads every stored row of every segment found, with no table semantics and no refusals.
    pub fn with_as_stored(mut self, as_stored: bool) -> Self {
        self.options.as_stored = as_stored;
        self
    }

    /// Leaves out the rows that exist only in a server's memory.
    pub fn with_committed_only(mut self, committed_only: bool) -> Self {
        self.options.committed_only = committed_only;
        self
    }

    /// Sets what null rows show.
    pub fn with_nulls(mut self, nulls: Nulls) -> Self {
        self.options.nulls = nulls;
        self
    }

    /// With `false`, reads files into memory. A mapped file that shrinks, as on a network file system, ends the process.
    pub fn with_mmap(mut self, mmap: bool) -> Self {
        self.options.access = if mmap { Access::Map } else { Access::Read };
        self
    }

    /// Gives text as `Utf8` in place of `Utf8View`.
    pub fn with_utf8(mut self, utf8: bool) -> Self {
        self.options.utf8 = utf8;
        self
    }

    /// Gives the BIG_DECIMAL `column` this decimal or text type, in place of one chosen from a sample.
    pub fn with_decimal_type(mut self, column: impl Into<String>, data_type: DataType) -> Self {
        self.options.decimal_types.insert(column.into(), data_type);
        self
    }

    /// Adds `$docId` and `$segmentName`, and shows the stored columns whose names start with `$`.
    pub fn with_virtual_columns(mut self, virtual_columns: bool) -> Self {
        self.options.virtual_columns = virtual_columns;
        self
    }

    /// Keeps exactly one partition for each segment that is scanned, however large or many they are.
    pub fn with_strict_partitions(mut self, strict: bool) -> Self {
        self.options.strict_partitions = strict;
        self
    }

    /// Sets how `INSERT` and uploads treat their guards, and who hears of them.
    pub fn with_write_options(mut self, options: crate::WriteOptions) -> Self {
        self.options.write = options;
        self
    }

    /// For this project's tests: makes small tables take the paths that are meant for large ones.
    #[doc(hidden)]
    pub fn with_small_thresholds(mut self) -> Self {
        self.options.thresholds = Thresholds::SMALL;
        self
    }

    /// Unpacks archives here, in place of `datafusion-pinot` in the user's cache folder.
    pub fn with_cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// Keeps at most this many bytes of unpacked archives, in place of 10 GiB.
    pub fn with_cache_size(mut self, bytes: u64) -> Self {
        self.cache_bytes = Some(bytes);
        self
    }

    /// Calls `listener` as downloads run, with how many more bytes are due and how many more are done.
    pub fn with_download_listener(mut self, listener: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Progress(Some(Arc::new(listener)));
        self
    }

    /// Sets an option by the name of its flag, such as `append-only` or `append_only`, from text.
    pub fn with_option(self, name: &str, value: &str) -> Result<Self, PinotError> {
        let invalid = |expected: &str| PinotError::Invalid(format!("the option {name} takes {expected}"));
        let flag = || value.to_lowercase().parse::<bool>().map_err(|_| invalid("true or false"));
        Ok(match name.to_lowercase().replace('-', "_").as_str() {
            "also" => self.filesystem(value),
            // SQL gives each option once, so these can be numbered.
            key if key.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_') == "config" => {
                self.with_config(value)
            }
            "append_only" => self.with_append_only(flag()?),
            "as_stored" => self.with_as_stored(flag()?),
            "committed_only" => self.with_committed_only(flag()?),
            "force" => {
                let options = self.options.write.clone().with_force(flag()?);
                self.with_write_options(options)
            }
            "no_mmap" => self.with_mmap(!flag()?),
            "utf8" => self.with_utf8(flag()?),
            "virtual_columns" => self.with_virtual_columns(flag()?),
            "strict_partitions" => self.with_strict_partitions(flag()?),
            "cache_dir" => self.with_cache_dir(value),
            "cache_size" => self.with_cache_size(parse_size(value).map_err(|_| invalid("a size such as 500M or 50G"))?),
            "decimal_type" => {
                let (column, data_type) =
                    parse_decimal_type(value).ok_or_else(|| invalid("COLUMN=PRECISION,SCALE or COLUMN=text"))?;
                self.with_decimal_type(column, data_type)
            }
            "nulls" if value == "null" => self.with_nulls(Nulls::Null),
            "nulls" if value == "defaults" => self.with_nulls(Nulls::Defaults),
            "nulls" => return Err(invalid("null or defaults")),
            #[cfg(feature = "controller")]
            "controller" => self.controller(value),
            #[cfg(feature = "controller")]
            "broker" => self.with_broker(value),
            #[cfg(feature = "controller")]
            "token" => self.with_bearer_token(value),
            #[cfg(feature = "controller")]
            "header" => {
                let (name, value) = value.split_once(':').ok_or_else(|| invalid("'Name: value'"))?;
                self.with_header(name.trim(), value.trim())
            }
            #[cfg(feature = "controller")]
            "timeout" => {
                let timeout =
                    value.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
                self.with_timeout(timeout.ok_or_else(|| invalid("a number of seconds"))?)
            }
            #[cfg(feature = "object-store")]
            key if ["aws_", "google_", "azure_"].iter().any(|prefix| key.starts_with(prefix)) => {
                self.with_storage_option(key, value)
            }
            _ => return Err(PinotError::Invalid(format!("there is no option {name:?}"))),
        })
    }

    /// As [`build`](Self::build), without holding up the caller's thread while a remote source answers.
    pub async fn build_async(self) -> Result<PinotCatalog, PinotError> {
        crate::threads::unblock(move || self.build()).await
    }

    /// A builder with no sources, which reads files and unpacks archives as `catalog` does.
    pub(crate) fn reading_like(catalog: &PinotCatalog) -> Self {
        let opener = &catalog.discovery().files.opener;
        let builder = Self::default().with_mmap(opener.access == Access::Map);
        builder.with_cache_dir(opener.archives.folder()).with_cache_size(opener.archives.max_bytes())
    }

    fn opener(&self) -> Result<Arc<Opener>, PinotError> {
        let default = || dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("datafusion-pinot");
        let folder = match &self.cache_dir {
            Some(folder) => local_path(folder, "--cache-dir")?,
            None => default(),
        };
        let archives = ArchiveCache::new(folder, self.cache_bytes.unwrap_or(DEFAULT_CACHE_BYTES));
        archives.remove_abandoned();
        Ok(Arc::new(Opener { access: self.options.access, archives }))
    }

    /// A worker with these settings for the cache, the stores and the controller. Tasks bring all else that it needs.
    /// Its `name` appears in metrics and errors.
    #[cfg(feature = "distributed")]
    pub fn build_worker(self, name: impl Into<String>) -> Result<crate::distributed::Worker, PinotError> {
        let finder = crate::discovery::Finder::new(self.opener()?, self.network.connect(&self.progress)?);
        Ok(crate::distributed::Worker::new(name.into(), finder))
    }

    /// Reads the configs and checks that the locations exist. It blocks, and needs no async runtime.
    pub fn build(self) -> Result<PinotCatalog, PinotError> {
        for (column, data_type) in &self.options.decimal_types {
            let is_valid = match *data_type {
                DataType::Decimal128(precision, scale) => {
                    validate_decimal_precision_and_scale::<Decimal128Type>(precision, scale).is_ok()
                }
                DataType::Decimal256(precision, scale) => {
                    validate_decimal_precision_and_scale::<Decimal256Type>(precision, scale).is_ok()
                }
                _ => matches!(data_type, DataType::Utf8 | DataType::Utf8View),
            };
            if !is_valid {
                return Err(PinotError::Invalid(format!(
                    "the decimal column {column:?} cannot have the type {data_type}"
                )));
            }
        }
        let has_controller = self.network.controller.is_some();
        if self.locations.is_empty() && !has_controller {
            return Err(PinotError::Invalid("a catalog needs a location or a controller".into()));
        }
        if has_controller && !self.configs.is_empty() {
            return Err(PinotError::Invalid(
                "a controller has the configs itself: pass it or --config, not both".into(),
            ));
        }
        let configs = crate::paths::local_paths(&self.configs, "--config")?;
        let network = self.network.connect(&self.progress)?;
        let locations = self.locations.iter().map(|location| network.locate(location)).collect::<Result<_, _>>()?;
        let discovery = Discovery {
            files: Files { locations, opener: self.opener()? },
            configs: Configs::read(&configs)?,
            network,
            options: Arc::new(self.options),
            latest: Mutex::default(),
        };
        discovery.check()?;
        Ok(PinotCatalog::from_discovery(Arc::new(discovery)))
    }
}
