//! `pinot_segments(table)` and `pinot_columns(table)`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::{MemTable, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, TableReference, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use pinot_segment::PinotType;
use serde::Serialize;

use super::SegmentFacts;
use crate::catalog::no_table;
use crate::discovery::{Discovery, TableName};
use crate::{PinotTable, session};

#[derive(Debug, Clone, Copy)]
enum Facts {
    Segments,
    Columns,
}

pub(crate) fn register_functions(state: &mut SessionState) {
    state.register_udtf("pinot_segments", Arc::new(Facts::Segments));
    state.register_udtf("pinot_columns", Arc::new(Facts::Columns));
}

impl Facts {
    fn schema(self) -> Schema {
        use DataType::{Boolean, Int64, Utf8};
        let time = PinotType::Timestamp.value_type(PinotType::Timestamp);
        let fields = match self {
            Self::Segments => vec![
                ("segment", Utf8),
                ("stored_rows", Int64),
                ("visible_rows", Int64),
                ("left_out", Utf8),
                ("is_consuming", Boolean),
                ("start_time", time.clone()),
                ("end_time", time),
                ("bytes", Int64),
                ("crc", Int64),
                ("location", Utf8),
            ],
            Self::Columns => vec![
                ("column", Utf8),
                ("data_type", Utf8),
                ("is_multi_value", Boolean),
                ("encodings", DataType::new_list(Utf8, true)),
                ("codecs", DataType::new_list(Utf8, true)),
                ("cardinality", Int64),
                ("nulls", Int64),
                ("min", Utf8),
                ("max", Utf8),
                ("bytes", Int64),
                ("index_bytes", index_bytes_type()),
                ("error", Utf8),
            ],
        };
        Schema::new(fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect::<Vec<_>>())
    }

    fn of(self, discovery: &Discovery, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(survey) = discovery.survey(name)? else { return Ok(None) };
        match self {
            Self::Segments => self.table(&survey.copies.into_iter().map(SegmentFacts::from).collect::<Vec<_>>()),
            Self::Columns => self.table(&super::columns::describe(&survey.snapshot)?.0),
        }
        .map(Some)
    }

    fn table(self, rows: &[impl Serialize]) -> Result<Arc<dyn TableProvider>> {
        let schema = Arc::new(self.schema());
        let mut decoder = ReaderBuilder::new(Arc::clone(&schema)).build_decoder()?;
        decoder.serialize(rows)?;
        let batch = decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(&schema)));
        Ok(Arc::new(MemTable::try_new(schema, vec![vec![batch]])?))
    }
}

fn index_bytes_type() -> DataType {
    let (key, value) = (Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Int64, true));
    Field::new_map("", "entries", key, value, false, true).data_type().clone()
}

impl TableFunctionImpl for Facts {
    fn call_with_args(&self, arguments: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let name = match arguments.exprs() {
            [Expr::Column(name)] => Some(name.flat_name()),
            [text] => text.as_literal().and_then(|text| Some(text.try_as_str()??.to_owned())),
            _ => None,
        };
        let name = name.ok_or_else(|| plan_datafusion_err!("pinot_segments and pinot_columns take a table's name"))?;
        let state = arguments.session().as_any().downcast_ref::<SessionState>();
        let state = state.ok_or_else(|| plan_datafusion_err!("the session has no catalogs"))?;
        for catalog in session::catalogs(&**state.catalog_list()) {
            if let Some(table) = self.of(catalog.discovery(), &TableName::parse(&name))? {
                return Ok(table);
            }
        }
        let reference = TableReference::from(&name);
        let registered =
            futures::executor::block_on(state.schema_for_ref(reference.clone())?.table(reference.table()))?;
        let table = registered.as_ref().and_then(|table| table.downcast_ref::<PinotTable>());
        let facts = table.map(|table| self.of(&table.discovery, &table.name)).transpose()?;
        Ok(facts.flatten().ok_or_else(|| no_table(&name))?)
    }
}
