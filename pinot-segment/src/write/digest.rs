//! A digest of a segment's rows, which neither its indexes nor their order change.
//!
//! It is a wrapping sum with a term for each row, so the same rows give the same total however they are cut into
//! segments. Names keep it, so it must stay the same in every release.

use std::sync::{Mutex, PoisonError};

use murmur3::murmur3_32_of_slice as murmur;

use super::stored::{Elements, Value};

/// For each row, the sum of a hash of each of its values. Columns can be added in any order.
pub(super) struct RowsDigest(Mutex<Vec<u32>>);

impl RowsDigest {
    pub(super) fn new(rows: usize) -> Self {
        Self(Mutex::new(vec![0; rows]))
    }

    /// `ids` has the place of each element among the distinct `entries`.
    pub(super) fn add_column<T: Value>(&self, name: &str, elements: &Elements<T>, entries: &[T], ids: &[u32]) {
        let seed = murmur(name.as_bytes(), 0);
        let hashes: Vec<u32> = entries.iter().map(|entry| entry.digest(seed)).collect();
        let mut rows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if elements.offsets.is_none() {
            rows.iter_mut().zip(ids).for_each(|(row, &id)| *row = row.wrapping_add(hashes[id as usize]));
        } else {
            for (doc, row) in rows.iter_mut().enumerate() {
                let chain = |earlier, &id: &u32| murmur(&hashes[id as usize].to_le_bytes(), earlier);
                *row = row.wrapping_add(ids[elements.span(doc)].iter().fold(0, chain));
            }
        }
        // A null is stored as the column's default.
        for doc in &elements.nulls {
            rows[doc as usize] = rows[doc as usize].wrapping_add(seed);
        }
    }

    /// The term of each row.
    pub(super) fn finish(self) -> Vec<u32> {
        let rows = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        rows.into_iter().map(|row| murmur(&row.to_le_bytes(), 0)).collect()
    }
}
