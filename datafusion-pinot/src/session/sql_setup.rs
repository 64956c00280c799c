//! Names a Pinot table in SQL: `CREATE EXTERNAL TABLE … STORED AS PINOT`, and `read_pinot(location)`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, Expr};

use super::catalogs;
use crate::threads::unblock;
use crate::{PinotCatalog, PinotCatalogBuilder, PinotError, PinotTable};

pub(super) const READ_PINOT: &str = "read_pinot";
pub(crate) const PINOT_QUERY: &str = "pinot_query";

pub(crate) fn text_arguments(arguments: &[Expr]) -> Option<Vec<String>> {
    arguments.iter().map(|argument| Some(argument.as_literal()?.try_as_str()??.to_owned())).collect()
}

/// The option that picks a table where the location holds several.
const TABLE_OPTION: &str = "table";

fn open(catalog: &PinotCatalog, table: Option<&str>) -> Result<PinotTable, PinotError> {
    table.map_or_else(|| catalog.only_table(), |table| catalog.table(table))
}

/// How files are read, and where archives are unpacked, is as for the session's own catalog.
fn builder_for(session: &dyn Session) -> PinotCatalogBuilder {
    let state = session.as_any().downcast_ref::<SessionState>();
    match state.and_then(|state| catalogs(&**state.catalog_list()).next()) {
        Some(catalog) => PinotCatalogBuilder::reading_like(&catalog),
        None => PinotCatalog::builder(),
    }
}

fn with_options<'a>(
    builder: PinotCatalogBuilder,
    options: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<(PinotCatalogBuilder, Option<String>), PinotError> {
    options.into_iter().try_fold((builder, None), |(builder, table), (name, value)| match name {
        TABLE_OPTION => Ok((builder, Some(value.to_owned()))),
        _ => Ok((builder.with_option(name, value)?, table)),
    })
}

#[derive(Debug)]
pub(super) struct PinotTableFactory;

#[async_trait]
impl TableProviderFactory for PinotTableFactory {
    async fn create(&self, session: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        if !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
        {
            return plan_err!(
                "a Pinot table has its own columns: leave out the column list, PARTITIONED BY and WITH ORDER"
            );
        }
        // DataFusion puts `format.` before any option that has no dot.
        let options = command.options.iter().map(|(name, value)| (name.trim_start_matches("format."), value.as_str()));
        let (builder, table) = with_options(
            command.locations.iter().fold(builder_for(session), PinotCatalogBuilder::filesystem),
            options,
        )?;
        Ok(Arc::new(unblock(move || open(&builder.build()?, table.as_deref())).await?))
    }
}

/// `read_pinot(location [, 'option=value'…])`. Catalogs are kept, so that a second query finds segments open.
#[derive(Default)]
pub(super) struct ReadPinot {
    catalogs: Mutex<BTreeMap<Vec<String>, Arc<PinotCatalog>>>,
}

/// The arguments can hold credentials.
impl std::fmt::Debug for ReadPinot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(READ_PINOT)
    }
}

impl TableFunctionImpl for ReadPinot {
    fn call_with_args(&self, arguments: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let usage =
            || plan_datafusion_err!("{READ_PINOT} takes a location, then options such as 'table=orders', all as text");
        let texts = text_arguments(arguments.exprs()).ok_or_else(usage)?;
        let (location, options) = texts.split_first().ok_or_else(usage)?;
        let options =
            options.iter().map(|option| option.split_once('=')).collect::<Option<Vec<_>>>().ok_or_else(usage)?;
        let (builder, table) =
            with_options(builder_for(arguments.session()).filesystem(location), options.into_iter())?;
        let known = self.catalogs.lock().unwrap_or_else(PoisonError::into_inner).get(&texts).cloned();
        let catalog = known.map_or_else(|| builder.build().map(Arc::new), Ok)?;
        let table = open(&catalog, table.as_deref())?;
        self.catalogs.lock().unwrap_or_else(PoisonError::into_inner).insert(texts, catalog);
        Ok(Arc::new(table))
    }
}
