use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use pinot_segment::DocSet;

use super::program::{Function, Program, Step};
use crate::block::{Block, Codes};
use crate::error::IntoQueryResult;

/// A larger table of results would leave the processor's cache, and the heap would grow with the segment.
const MAX_TABLE_ENTRIES: usize = 1 << 17;
const MAX_TABLE_BYTES: usize = 8 << 20;

/// Runs a [`Program`] on the blocks of one segment.
pub(crate) struct Evaluator {
    program: Arc<Program>,
    /// `None` for the steps that are not needed.
    tables: Vec<Option<Table>>,
}

/// A step's result for each code of its column.
#[derive(Clone)]
enum Table {
    /// The rows evaluated one by one so far. The table is built once they are as many as half its entries.
    Pending(usize),
    Built(ArrayRef),
    /// Too large, or some entry raises an error, which must not surface unless a selected row has that entry.
    Declined,
    /// An index has given the rows of the segment for which the result is true.
    Indexed(Arc<DocSet>),
}

impl Table {
    fn evaluate(&mut self, column: usize, function: &Function, block: &mut Block<'_, '_>) -> Result<ArrayRef> {
        if let Self::Pending(rows) = self {
            *rows += block.len();
            match block.columns().codes(column)? {
                Some(codes) if codes.len() > MAX_TABLE_ENTRIES => *self = Self::Declined,
                Some(codes) if 2 * *rows >= codes.len() => {
                    *self = build(function, &codes).map_or(Self::Declined, Self::Built)
                }
                Some(_) => {}
                None => *self = Self::Declined,
            }
        }
        match self {
            Self::Built(table) => pinot_segment::gather(table, block.codes(column)?).in_query(),
            Self::Indexed(docs) => {
                let results: BooleanBuffer = block.rows().iter().map(|doc| docs.contains(doc)).collect();
                Ok(Arc::new(BooleanArray::from(results)))
            }
            Self::Pending(_) | Self::Declined => function.apply(block.values(column)?),
        }
    }
}

impl Evaluator {
    pub(crate) fn new(program: &Arc<Program>) -> Self {
        Self::of_outputs(program, 0..program.outputs.len())
    }

    /// Runs only the steps that some of the program's `outputs` need.
    pub(crate) fn of_outputs(program: &Arc<Program>, outputs: impl Iterator<Item = usize>) -> Self {
        let mut tables = vec![None; program.steps.len()];
        outputs.for_each(|output| tables[program.outputs[output]] = Some(Table::Pending(0)));
        for (index, step) in program.steps.iter().enumerate().rev() {
            if let (Step::OfSteps(steps, _), Some(_)) = (step, &tables[index]) {
                steps.iter().for_each(|&step| tables[step] = Some(Table::Pending(0)));
            }
        }
        Self { tables, program: Arc::clone(program) }
    }

    /// The value of each expression. Large values can shorten the block, so the arrays have its final length.
    pub(crate) fn evaluate(&mut self, block: &mut Block<'_, '_>) -> Result<Vec<ArrayRef>> {
        Ok(self.evaluate_some(block)?.into_iter().flatten().collect())
    }

    /// As [`evaluate`](Self::evaluate), with `None` for the outputs that were not asked for.
    pub(crate) fn evaluate_some(&mut self, block: &mut Block<'_, '_>) -> Result<Vec<Option<ArrayRef>>> {
        let mut results: Vec<Option<ArrayRef>> = vec![None; self.tables.len()];
        let fit = |array: &Option<ArrayRef>, rows| {
            array.as_ref().map(|array| if array.len() == rows { Arc::clone(array) } else { array.slice(0, rows) })
        };
        for (index, (step, table)) in self.program.steps.iter().zip(&mut self.tables).enumerate() {
            let Some(table) = table else { continue };
            results[index] = Some(match step {
                Step::Column(column) => block.values(*column)?,
                Step::HasValue(column) => Arc::new(block.has_value(*column)?),
                Step::OfSteps(steps, function) => function
                    .call(steps.iter().filter_map(|&step| fit(&results[step], block.len())).collect(), block.len())?,
                Step::OfColumn(column, function) => table.evaluate(*column, function, block)?,
                Step::Match(call, function) => {
                    if matches!(table, Table::Pending(0))
                        && let Some(docs) = call.docs(block.columns())?
                    {
                        *table = Table::Indexed(Arc::new(docs));
                    }
                    table.evaluate(call.column, function, block)?
                }
            });
        }
        Ok(self.program.outputs.iter().map(|&step| fit(&results[step], block.len())).collect())
    }
}

fn build(function: &Function, codes: &Codes) -> Option<ArrayRef> {
    let (mut parts, mut bytes) = (Vec::new(), 0);
    for values in codes.all_values() {
        let part = function.apply(values.ok()?).ok()?;
        bytes += part.get_buffer_memory_size();
        if bytes > MAX_TABLE_BYTES || codes.has_large_entries() {
            return None;
        }
        parts.push(part);
    }
    concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>()).ok()
}
