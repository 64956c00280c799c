use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, MemorySchemaProvider, SchemaProvider, TableProvider, UrlTableFactory};
use datafusion::common::Result;
use datafusion::datasource::TableType;

use crate::discovery::{DEFAULT_DATABASE, Discovery, TableName};
use crate::{PinotCatalogBuilder, PinotError, PinotTable};

/// The Pinot tables in some locations. Each of Pinot's databases is a schema, so most tables are in `default`.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_pinot::PinotCatalog;
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// # let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata");
/// let context = SessionContext::new();
/// context.register_catalog("pinot", Arc::new(PinotCatalog::new(directory)?));
/// let rows = context.sql(r#"SELECT * FROM pinot.default."baseballStats""#).await?.count().await?;
/// assert_eq!(rows, 97_889);
/// # Ok(()) }
/// ```
///
/// Tables are opened when a query first names them, and new tables and segments appear without a restart.
#[derive(Debug)]
pub struct PinotCatalog {
    discovery: Arc<Discovery>,
    schemas: Mutex<BTreeMap<String, Arc<PinotSchema>>>,
    /// Opens the files that a query names in place of a table. DataFusion's own wrapper for that would open every
    /// table to list it.
    pub(crate) files: Arc<OnceLock<Arc<dyn UrlTableFactory>>>,
}

impl PinotCatalog {
    /// The tables in `location`, with the default settings.
    pub fn new(location: impl AsRef<Path>) -> Result<Self, PinotError> {
        Self::builder().filesystem(location).build()
    }

    /// Starts a catalog with other sources or settings.
    pub fn builder() -> PinotCatalogBuilder {
        PinotCatalogBuilder::default()
    }

    pub(crate) fn from_discovery(discovery: Arc<Discovery>) -> Self {
        Self { discovery, schemas: Mutex::default(), files: Arc::default() }
    }

    pub(crate) fn discovery(&self) -> &Arc<Discovery> {
        &self.discovery
    }

    /// The names of the tables, as `table` or `database.table`.
    pub fn table_names(&self) -> Result<Vec<String>, PinotError> {
        Ok(self.discovery.table_names()?.iter().map(TableName::to_string).collect())
    }

    /// Opens the table called `name`: `table`, `table_OFFLINE` or `database.table`, in any case.
    pub fn table(&self, name: &str) -> Result<PinotTable, PinotError> {
        PinotTable::find(&self.discovery, TableName::parse(name))?.ok_or_else(|| no_table(name))
    }

    /// As [`table`](Self::table), without holding up the caller's thread while a remote source answers.
    pub async fn table_async(&self, name: &str) -> Result<PinotTable, PinotError> {
        PinotTable::find_async(&self.discovery, TableName::parse(name)).await?.ok_or_else(|| no_table(name))
    }

    /// Opens the one table that the catalog's location holds.
    pub fn only_table(&self) -> Result<PinotTable, PinotError> {
        self.table(&self.discovery.only_table()?.to_string())
    }

    fn databases(&self) -> Result<BTreeSet<String>, PinotError> {
        Ok(self.discovery.table_names()?.into_iter().map(|name| name.database).collect())
    }
}

pub(crate) fn no_table(name: &str) -> PinotError {
    PinotError::Invalid(format!("there is no table {name:?}"))
}

pub(crate) fn read_only(name: &str) -> PinotError {
    PinotError::Invalid(format!("{name:?} is a Pinot table, which SQL cannot drop, replace or create anew"))
}

/// Whether `name` means one of Pinot's tables in `schema`, and not something that a session has created there.
pub(crate) fn is_pinot_table(schema: &dyn SchemaProvider, name: &str) -> bool {
    let schema = schema.downcast_ref::<PinotSchema>();
    schema.is_some_and(|schema| !schema.created.table_exist(name) && schema.has_pinot_table(name))
}

impl CatalogProvider for PinotCatalog {
    fn schema_names(&self) -> Vec<String> {
        let mut names = self.databases().unwrap_or_default();
        names.insert(DEFAULT_DATABASE.to_owned());
        names.into_iter().collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let schemas = || self.schemas.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(schema) = schemas().get(name) {
            return Some(Arc::clone(schema) as _);
        }
        // If the listing fails, asking for a table will say why.
        let is_absent = |databases: BTreeSet<String>| !databases.iter().any(|known| known.eq_ignore_ascii_case(name));
        if name != DEFAULT_DATABASE && self.databases().is_ok_and(is_absent) {
            return None;
        }
        let schema = PinotSchema {
            discovery: Arc::clone(&self.discovery),
            database: name.to_owned(),
            created: MemorySchemaProvider::new(),
            files: Arc::clone(&self.files),
        };
        Some(Arc::clone(schemas().entry(name.to_owned()).or_insert_with(|| Arc::new(schema))) as _)
    }
}

/// One of Pinot's databases, beside the views and tables that a session creates there.
#[derive(Debug)]
struct PinotSchema {
    discovery: Arc<Discovery>,
    database: String,
    created: MemorySchemaProvider,
    files: Arc<OnceLock<Arc<dyn UrlTableFactory>>>,
}

impl PinotSchema {
    /// DataFusion gives these methods no way to fail. A query on a table reports what is wrong.
    fn pinot_tables(&self) -> Vec<TableName> {
        let mut tables = self.discovery.table_names().unwrap_or_default();
        tables.retain(|table| table.database.eq_ignore_ascii_case(&self.database));
        tables
    }

    fn has_pinot_table(&self, name: &str) -> bool {
        !matches!(TableName::in_database(&self.database, name).resolve(self.pinot_tables().iter()), Ok(None))
    }
}

#[async_trait]
impl SchemaProvider for PinotSchema {
    fn table_names(&self) -> Vec<String> {
        self.pinot_tables().iter().map(TableName::unqualified).chain(self.created.table_names()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        // A table's name reaches plans and errors as it is.
        if name.split_once("://").is_some_and(|(_, rest)| {
            rest.contains('?') || rest.split('/').next().is_some_and(|host| host.contains(':') && host.contains('@'))
        }) {
            return datafusion::common::plan_err!(
                "a file's URL cannot hold a password or a query: pass credentials in the environment"
            );
        }
        if let Some(table) = self.created.table(name).await? {
            return Ok(Some(table));
        }
        let table = PinotTable::find_async(&self.discovery, TableName::in_database(&self.database, name)).await?;
        match (table, self.files.get()) {
            (None, Some(files)) if name.contains(['.', '/']) => files.try_new(name).await,
            (table, _) => Ok(table.map(|table| Arc::new(table) as _)),
        }
    }

    /// Answers without opening the table, so that listing tables neither unpacks nor refuses any.
    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.created.table_type(name).await?.or_else(|| self.has_pinot_table(name).then_some(TableType::Base)))
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        self.created.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if is_pinot_table(self, name) {
            return Err(read_only(name).into());
        }
        self.created.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.created.table_exist(name) || self.has_pinot_table(name)
    }
}
