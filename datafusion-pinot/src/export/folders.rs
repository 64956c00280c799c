//! Sorts rows into Hive-style folders.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pinot_segment::BLOCK_ROWS;

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The longest name that common file systems take.
const MAX_NAME_BYTES: usize = 255;

/// `key=value`, with nothing left in either that a path or a reader would act on.
fn folder_name(key: &str, value: Option<&str>) -> Result<String> {
    let escape = |text: &str, is_special: bool| match text.split_at_checked(1).filter(|_| is_special) {
        Some((first, rest)) => format!("%{:02X}{}", first.as_bytes()[0], utf8_percent_encode(rest, ESCAPED)),
        None => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    let reads_as_null = |text: &str| text == NULL_VALUE || text.eq_ignore_ascii_case("null");
    let value = value.map_or(NULL_VALUE.to_owned(), |text| escape(text, reads_as_null(text)));
    // Readers skip a folder whose name starts like this.
    let name = format!("{}={value}", escape(key, key.starts_with(['_', '.'])));
    if name.len() > MAX_NAME_BYTES {
        return exec_err!("--partition-by: a value of {key:?} is too long for a folder's name: {name:.80}…");
    }
    Ok(name)
}

/// The memory that holding `array` takes. Views share a dictionary's text, which is counted only where it is used.
fn held_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::Utf8View => 16 * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::List(_) => 4 * array.len() + held_bytes(array.as_list::<i32>().values()),
        _ => array.get_buffer_memory_size(),
    }
}

/// Holds rows until there are enough to give each folder a good many at once.
pub(super) struct Folders {
    keys: Fields,
    converter: RowConverter,
    by_key: foldhash::HashMap<Box<[u8]>, usize>,
    /// Each folder's path with a final `/`, and its rows as positions in `batches`.
    folders: Vec<(String, Vec<(usize, usize)>)>,
    batches: Vec<RecordBatch>,
    pub(super) held_bytes: usize,
}

impl Folders {
    pub(super) fn new(keys: Fields) -> Result<Self> {
        let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        Ok(Self {
            keys,
            converter,
            by_key: Default::default(),
            folders: Vec::new(),
            batches: Vec::new(),
            held_bytes: 0,
        })
    }

    fn path(&self, keys: &[ArrayRef], row: usize) -> Result<String> {
        let name = |(field, values): (&FieldRef, &ArrayRef)| {
            let is_null = values.logical_nulls().is_some_and(|nulls| nulls.is_null(row));
            let value = (!is_null).then(|| array_value_to_string(values, row)).transpose()?;
            Ok(folder_name(field.name(), value.as_deref())? + "/")
        };
        self.keys.iter().zip(keys).map(name).collect()
    }

    /// The number of folders.
    pub(super) fn len(&self) -> usize {
        self.folders.len()
    }

    /// The folder of each row, which is added if it is new.
    pub(super) fn place(&mut self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for (row, key) in self.converter.convert_columns(keys)?.iter().enumerate() {
            let folder = match self.by_key.get(key.data()) {
                Some(&folder) => folder,
                None => {
                    self.folders.push((self.path(keys, row)?, Vec::new()));
                    self.by_key.insert(key.data().into(), self.folders.len() - 1);
                    self.folders.len() - 1
                }
            };
            places.push(folder);
        }
        Ok(places)
    }

    pub(super) fn push(&mut self, rows: RecordBatch, keys: &[ArrayRef]) -> Result<()> {
        for (row, folder) in self.place(keys)?.into_iter().enumerate() {
            self.folders[folder].1.push((self.batches.len(), row));
        }
        self.held_bytes += 24 * rows.num_rows() + rows.columns().iter().map(|column| held_bytes(column)).sum::<usize>();
        self.batches.push(rows);
        Ok(())
    }

    /// Hands over the rows of each folder in turn.
    pub(super) fn drain(
        &mut self,
        mut write: impl FnMut(&str, &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<()>,
    ) -> Result<()> {
        let batches: Vec<&RecordBatch> = self.batches.iter().collect();
        for (path, rows) in self.folders.drain(..) {
            // Rows from a few batches at a time, since a view array takes on the buffers of every batch that it is given.
            let mut gathered = rows.chunks(BLOCK_ROWS as usize).map(|rows| {
                let first = rows[0].0;
                let rebased: Vec<_> = rows.iter().map(|(batch, row)| (batch - first, *row)).collect();
                Ok(interleave_record_batch(&batches[first..=rows[rows.len() - 1].0], &rebased)?)
            });
            write(&path, &mut gathered)?;
        }
        self.by_key.clear();
        self.batches.clear();
        self.held_bytes = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_leaves_its_folder_or_reads_as_another() {
        let name = |value| folder_name("k", value).unwrap();
        assert_eq!(name(Some("../../a\\b")), "k=..%2F..%2Fa%5Cb");
        assert_eq!(name(Some("é=%")), "k=%C3%A9%3D%25");
        assert_eq!(
            [name(None), name(Some("")), name(Some("Null"))],
            ["k=__HIVE_DEFAULT_PARTITION__", "k=", "k=%4Eull"]
        );
        assert_eq!(folder_name("../_", Some("1")).unwrap(), "%2E.%2F_=1");
        assert!(folder_name("k", Some(&"/".repeat(90))).unwrap_err().to_string().contains("too long"));
    }
}
