//! Gives each row of a segment a small number, its code, for one key. Equal codes mean equal values.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::{Result, internal_datafusion_err};
use pinot_segment::{BLOCK_ROWS, IdSet, Rows, gather, vectorized};

use super::plan::Key;
use crate::block::{Block, Codes, SegmentColumns};
use crate::error::IntoQueryResult;
use crate::expr::{Function, as_column};
use crate::keys::KeyTable;
use crate::words;

/// A worker's own hash table is flushed at this size, however few keys it has.
const MAX_LOCAL_BYTES: usize = 16 << 20;

const UNMAPPED: u32 = u32::MAX;

pub(super) struct Coder {
    method: Method,
    /// The codes of the current block, unless they are the column's own.
    buffer: Vec<u32>,
    /// Whether the buffer has a code for each element of the block's lists.
    is_by_element: bool,
}

enum Method {
    /// A dictionary column: its own codes.
    Ids { column: usize, codes: Codes },
    /// A function of a small dictionary, evaluated for every entry at the start.
    Translated { column: usize, map: Vec<u32>, table: KeyTable },
    /// A function of a dictionary column, evaluated when an entry is first met.
    Mapped { column: usize, codes: Codes, function: Function, map: Vec<u32>, table: KeyTable },
    /// A monotonic function of a sorted column: the end and the code of each stretch of rows.
    Runs { runs: Vec<(u32, u32)>, table: KeyTable },
    /// Anything else. `output` is the key, or else the column that `monotonic` is a function of.
    Computed { output: usize, monotonic: Option<Function>, table: KeyTable, max_keys: usize },
    /// The slots of another grouping.
    Given { len: usize },
}

impl Coder {
    pub(super) fn new(key: &Key, columns: &mut SegmentColumns, expected_rows: usize) -> Result<Self> {
        if let Some(column) = key.elements_of {
            let codes = columns
                .element_codes(column)?
                .ok_or_else(|| internal_datafusion_err!("the lists have no dictionary"))?;
            return Ok(Self::of_ids(column, codes));
        }
        let narrow = key
            .bounds
            .clone()
            .filter(|bounds| bounds.end().abs_diff(*bounds.start()) < (4 * expected_rows).min(1 << 20) as u64);
        let mut table = KeyTable::new([&key.value.data_type], narrow);
        if let Some((column, function)) = key.value.of_column.clone()
            && let Some(codes) = columns.codes(column)?
        {
            if as_column(&key.value.expr).is_some() {
                return Ok(Self::of_ids(column, codes));
            }
            // An entry that raises an error is left to the lazy map, which meets it only if a selected row has it.
            let steps = key
                .monotonic_in
                .as_ref()
                .and_then(|_| steps(&function, &codes, &mut table, expected_rows).ok().flatten());
            if let Some(runs) = steps.as_ref().filter(|_| !codes.has_nulls).and_then(|steps| row_runs(steps, &codes)) {
                return Ok(Self::with(Method::Runs { runs, table }));
            }
            if steps.is_none()
                && 8 * codes.len() <= expected_rows
                && !codes.has_large_entries()
                && let Ok(map) = translate(&function, &codes, &mut table)
            {
                return Ok(Self::with(Method::Translated { column, map, table }));
            }
            if codes.len() <= 16 * expected_rows + 1024 && !codes.has_large_entries() {
                let mut map = vec![UNMAPPED; codes.len()];
                steps
                    .into_iter()
                    .flatten()
                    .for_each(|(ids, code)| map[ids.start as usize..ids.end as usize].fill(code));
                return Ok(Self::with(Method::Mapped { column, codes, function, map, table }));
            }
        }
        let max_keys = columns.snapshot().options.thresholds.max_local_keys;
        if let Some(column) = as_column(&key.value.expr)
            && let Some(stored) = columns.stored(column)?
        {
            table.expect((stored.column().metadata().cardinality as usize).min(expected_rows).min(max_keys));
        }
        let monotonic =
            key.monotonic_in.as_ref().and(key.value.of_column.as_ref()).map(|(_, function)| function.clone());
        let output = key.monotonic_in.as_ref().unwrap_or(&key.value).output;
        Ok(Self::with(Method::Computed { output, monotonic, table, max_keys }))
    }

    pub(super) fn of_ids(column: usize, codes: Codes) -> Self {
        Self::with(Method::Ids { column, codes })
    }

    pub(super) fn given() -> Self {
        Self::with(Method::Given { len: 0 })
    }

    fn with(method: Method) -> Self {
        Self { method, buffer: Vec::new(), is_by_element: false }
    }

    /// The output of the plan's program that it needs for each block.
    pub(super) fn input(&self) -> Option<usize> {
        if let Method::Computed { output, .. } = self.method { Some(output) } else { None }
    }

    /// The column whose own codes these are.
    pub(super) fn column(&self) -> Option<(usize, &Codes)> {
        if let Method::Ids { column, codes } = &self.method { Some((*column, codes)) } else { None }
    }

    /// Whether rows get their codes from a dictionary, with all codes known from the start.
    pub(super) fn is_fixed(&self) -> bool {
        matches!(self.method, Method::Ids { .. } | Method::Translated { .. })
    }

    /// The codes so far are below this.
    pub(super) fn len(&self) -> usize {
        match &self.method {
            Method::Ids { codes, .. } => codes.len(),
            Method::Given { len } => *len,
            Method::Translated { table, .. }
            | Method::Mapped { table, .. }
            | Method::Runs { table, .. }
            | Method::Computed { table, .. } => table.len(),
        }
    }

    /// No code will reach this, provided that a [full](Self::is_full) coder is reset after each block.
    pub(super) fn limit(&self) -> usize {
        match &self.method {
            Method::Ids { .. } | Method::Translated { .. } | Method::Runs { .. } => self.len(),
            Method::Mapped { codes, .. } => codes.len(),
            Method::Computed { max_keys, .. } => self.len().max(*max_keys) + 2 * BLOCK_ROWS as usize,
            Method::Given { .. } => u32::MAX as usize,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        let Method::Computed { table, max_keys, .. } = &self.method else { return false };
        table.len() >= *max_keys || table.byte_size() >= MAX_LOCAL_BYTES
    }

    /// Forgets the values seen, if they are many. Codes that were given out lose their meaning.
    pub(super) fn reset_if_full(&mut self) {
        if self.is_full()
            && let Method::Computed { table, .. } = &mut self.method
        {
            table.clear();
        }
    }

    pub(super) fn give(&mut self, codes: &[u32], limit: usize) {
        self.method = Method::Given { len: limit };
        codes.clone_into(&mut self.buffer);
    }

    /// Finds the codes of a block. `inputs` has the outputs of the plan's program.
    pub(super) fn encode(&mut self, block: &mut Block<'_, '_>, inputs: &[Option<ArrayRef>]) -> Result<()> {
        let buffer = &mut self.buffer;
        match &mut self.method {
            Method::Ids { .. } | Method::Given { .. } => {}
            Method::Runs { runs, .. } => {
                buffer.clear();
                let mut rest = block.rows().clone();
                while !rest.is_empty() {
                    let (end, code) = runs[runs.partition_point(|(end, _)| *end <= rest.span().start)];
                    let inside;
                    (inside, rest) = rest.split_before(end);
                    buffer.resize(buffer.len() + inside.len(), code);
                }
            }
            Method::Translated { column, map, .. } => {
                buffer.clear();
                buffer.extend(block.codes(*column)?.iter().map(|&id| map[id as usize]));
            }
            Method::Mapped { column, codes, function, map, table } => {
                let ids = block.codes(*column)?;
                buffer.clear();
                buffer.extend(ids.iter().map(|&id| map[id as usize]));
                if vectorized(
                    #[inline(always)]
                    || buffer.iter().fold(0, |max, &code| code.max(max)),
                ) == UNMAPPED
                {
                    let mut new_ids = Vec::new();
                    for &id in ids {
                        if map[id as usize] == UNMAPPED {
                            map[id as usize] = 0;
                            new_ids.push(id);
                        }
                    }
                    table.intern_all(&[function.apply(codes.values(&new_ids)?)?], buffer)?;
                    new_ids.iter().zip(buffer.iter()).for_each(|(&id, &code)| map[id as usize] = code);
                    buffer.clear();
                    buffer.extend(ids.iter().map(|&id| map[id as usize]));
                }
            }
            Method::Computed { output, monotonic, table, .. } => {
                let input =
                    inputs[*output].clone().ok_or_else(|| internal_datafusion_err!("a key was not evaluated"))?;
                match monotonic {
                    Some(function) => encode_monotonic(function, &input, table, buffer)?,
                    None => table.intern_all(&[input], buffer)?,
                }
            }
        }
        Ok(())
    }

    /// Takes the elements of a block's lists in `column` as its codes, and gives the row of each.
    pub(super) fn read_elements(&mut self, block: &mut Block<'_, '_>, column: usize) -> Result<Vec<u32>> {
        self.is_by_element = true;
        block.elements(column, &mut self.buffer)
    }

    /// Gives each element the code of its row, once the block is encoded.
    pub(super) fn spread(&mut self, block: &mut Block<'_, '_>, rows: &[u32]) -> Result<()> {
        self.is_by_element = false;
        let codes = self.codes(block)?;
        (self.buffer, self.is_by_element) = (rows.iter().map(|&row| codes[row as usize]).collect(), true);
        Ok(())
    }

    /// The codes of the block that was last encoded.
    pub(super) fn codes<'a>(&'a self, block: &'a mut Block<'_, '_>) -> Result<&'a [u32]> {
        match self.method {
            Method::Ids { column, .. } if !self.is_by_element => block.codes(column),
            _ => Ok(&self.buffer),
        }
    }

    /// Turns codes back into values.
    pub(super) fn decoder(&self) -> Result<Decoder> {
        Ok(match &self.method {
            Method::Ids { codes, .. } => Decoder::Dictionary(codes.clone()),
            Method::Given { .. } => Decoder::None,
            Method::Translated { table, .. }
            | Method::Mapped { table, .. }
            | Method::Runs { table, .. }
            | Method::Computed { table, .. } => Decoder::Table(table.keys().to_arrays()?.remove(0)),
        })
    }
}

pub(super) enum Decoder {
    Dictionary(Codes),
    Table(ArrayRef),
    None,
}

impl Decoder {
    pub(super) fn values(&self, codes: &[u32]) -> Result<ArrayRef> {
        match self {
            Self::Dictionary(dictionary) => dictionary.as_keys().values(codes),
            Self::Table(values) => gather(values, codes).in_query(),
            Self::None => Err(internal_datafusion_err!("the slots of another grouping have no values")),
        }
    }
}

/// The code of `function` for each of a column's own codes.
fn translate(function: &Function, codes: &Codes, table: &mut KeyTable) -> Result<Vec<u32>> {
    let (mut map, mut part) = (Vec::with_capacity(codes.len()), Vec::new());
    for values in codes.all_values() {
        table.intern_all(&[function.apply(values?)?], &mut part)?;
        map.extend(&part);
    }
    Ok(map)
}

/// A range of ids, and the code that they share.
type Step = (Range<u32>, u32);

/// The ranges of ids on which a monotonic `function` is constant, found by bisection.
/// `None` if that would evaluate more entries than there are rows.
fn steps(function: &Function, codes: &Codes, table: &mut KeyTable, rows: usize) -> Result<Option<Vec<Step>>> {
    const PARTS: u32 = 8;
    let (mut steps, mut budget) = (Vec::new(), rows.max(64));
    let (mut open, mut found): (Vec<_>, _) = (std::iter::once(0..codes.cardinality).collect(), Vec::new());
    while !open.is_empty() {
        let ends: Vec<u32> = open.iter().flat_map(|ids| [ids.start, ids.end - 1]).collect();
        let Some(left) = budget.checked_sub(ends.len()) else { return Ok(None) };
        budget = left;
        table.intern_all(&[function.apply(codes.values(&ends)?)?], &mut found)?;
        for (ids, &[first, last]) in std::mem::take(&mut open).into_iter().zip(found.as_chunks().0) {
            if first == last {
                steps.push((ids, first));
            } else {
                let size = (ids.end - ids.start).div_ceil(PARTS);
                open.extend(ids.clone().step_by(size as usize).map(|start| start..ids.end.min(start + size)));
            }
        }
    }
    steps.sort_unstable_by_key(|(ids, _)| ids.start);
    steps.dedup_by(|(next, next_code), (ids, code)| (next_code == code).then(|| ids.end = next.end).is_some());
    Ok(Some(steps))
}

fn row_runs(steps: &[Step], codes: &Codes) -> Option<Vec<(u32, u32)>> {
    let rows =
        |ids: &Range<u32>| codes.column.sorted_range(&IdSet::new([ids.clone()], codes.cardinality)).ok().flatten();
    steps.iter().map(|(ids, code)| Some((rows(ids)?.end, *code))).collect()
}

/// Evaluates a stretch of rows only at its least and greatest value, if the results there agree.
fn encode_monotonic(function: &Function, values: &ArrayRef, table: &mut KeyTable, codes: &mut Vec<u32>) -> Result<()> {
    const STRETCH: usize = 128;
    let Some(words) = words::ordered(values).filter(|_| values.null_count() == 0) else {
        return table.intern_all(&[function.apply(values.clone())?], codes);
    };
    let bounds = |stretch: &[i64]| {
        vectorized(
            #[inline(always)]
            || stretch.iter().fold([i64::MAX, i64::MIN], |[min, max], &word| [min.min(word), max.max(word)]),
        )
    };
    let (ends, mut found) = (words.chunks(STRETCH).flat_map(bounds).collect(), Vec::new());
    table.intern_all(&[function.apply(words::to_array(ends, None, values.data_type())?)?], &mut found)?;
    let mut mixed: Vec<u32> = Vec::new();
    codes.clear();
    for (stretch, &[least, greatest]) in words.chunks(STRETCH).zip(found.as_chunks().0) {
        let rows = Rows::Range(codes.len() as u32..(codes.len() + stretch.len()) as u32);
        if least != greatest {
            mixed.extend(rows.iter());
        }
        codes.resize(codes.len() + stretch.len(), least);
    }
    table.intern_all(&[function.apply(gather(values, &mixed).in_query()?)?], &mut found)?;
    mixed.into_iter().zip(found).for_each(|(row, code)| codes[row as usize] = code);
    Ok(())
}
