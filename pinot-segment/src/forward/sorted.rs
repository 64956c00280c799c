//! The forward index of a sorted column: Pinot's `SingleValueSortedForwardIndexCreator`.
//!
//! ```text
//! | first doc (i32) | last doc (i32), inclusive |   once for each dictionary id
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;

use crate::error::{Result, ensure};
use crate::select::{DocSet, IdSet, Rows};
use crate::wire;

#[derive(Debug)]
pub(crate) enum SortedRuns {
    /// Run `i` has id `i`, and the runs tile the rows.
    Tiled(Bytes),
    /// The end and id of each run, for ranges that overlap or ids that no row uses.
    Irregular(Vec<(u32, u32)>),
}

fn bounds(pair: &[u8; 8]) -> (i32, i32) {
    let pair = u64::from_be_bytes(*pair);
    ((pair >> 32) as i32, pair as i32)
}

impl SortedRuns {
    pub(crate) fn new(data: &Bytes, cardinality: u32, docs: u32) -> Result<Self> {
        ensure!(
            data.len() == 8 * cardinality as usize,
            "{} bytes cannot hold the ranges of {cardinality} values",
            data.len()
        );
        let pairs = data.as_chunks::<8>().0.iter().map(bounds);
        let end = pairs.clone().try_fold(0, |next, (first, last)| {
            (i64::from(first) == next && last >= first).then(|| i64::from(last) + 1)
        });
        if end == Some(docs.into()) {
            return Ok(Self::Tiled(data.clone()));
        }

        // Values that compare equal, such as the two zeros, can interleave. A row then gets the lowest id.
        let mut events = Vec::new();
        for ((first, last), id) in pairs.zip(0..).filter(|(pair, _)| *pair != (i32::MAX, i32::MIN)) {
            ensure!(
                0 <= first && first <= last && (last as u32) < docs,
                "rows {first} to {last} are not among {docs} rows"
            );
            events.extend([(first as u32, id), (last as u32 + 1, id)]);
        }
        events.sort_unstable();
        let (mut runs, mut open, mut covered) = (Vec::new(), BTreeSet::new(), 0);
        for (doc, id) in events {
            if doc > covered {
                let Some(&lowest) = open.first() else { break };
                runs.push((doc, lowest));
                covered = doc;
            }
            if !open.insert(id) {
                open.remove(&id);
            }
        }
        ensure!(covered == docs, "row {covered} has no value");
        Ok(Self::Irregular(runs))
    }

    fn run_count(&self) -> usize {
        match self {
            Self::Tiled(data) => data.len() / 8,
            Self::Irregular(runs) => runs.len(),
        }
    }

    /// The doc id after the run, and the run's dictionary id.
    #[inline]
    fn run(&self, index: usize) -> (u32, u32) {
        match self {
            Self::Tiled(data) => (bounds(&data.as_chunks::<8>().0[index]).1 as u32 + 1, index as u32),
            Self::Irregular(runs) => runs[index],
        }
    }

    fn start_of(&self, run: usize) -> u32 {
        run.checked_sub(1).map_or(0, |previous| self.run(previous).0)
    }

    fn run_of(&self, doc: u32) -> usize {
        wire::partition_point(self.run_count(), |run| self.run(run).0 <= doc)
    }

    /// Replaces the contents of `out` with the ids of `rows`, which the caller has checked against the row count.
    pub(crate) fn read(&self, rows: &Rows<'_>, out: &mut Vec<u32>) {
        out.clear();
        let span = rows.span();
        let mut run = self.run_of(span.start);
        match rows {
            Rows::Range(_) => {
                while out.len() < span.len() {
                    let (end, id) = self.run(run);
                    out.resize((end.min(span.end) - span.start) as usize, id);
                    run += 1;
                }
            }
            Rows::List(docs) => out.extend(docs.iter().map(|&doc| {
                let mut step = 1;
                while self.run(run).0 <= doc {
                    // Galloping keeps both neighbouring and distant rows cheap.
                    let far = (run + step).min(self.run_count() - 1);
                    (run, step) = if step == 1 || self.run(far).0 <= doc { (far, 2 * step) } else { (run, 1) };
                }
                self.run(run).1
            })),
        }
    }

    /// The rows of a range of ids, unless the runs are irregular.
    pub(crate) fn rows_of(&self, ids: &Range<u32>) -> Option<Range<u32>> {
        matches!(self, Self::Tiled(_)).then(|| self.start_of(ids.start as usize)..self.start_of(ids.end as usize))
    }

    /// Adds the rows that have one of `ids` to `docs`.
    pub(crate) fn insert_matches(&self, ids: &IdSet, docs: &mut DocSet) {
        if let Self::Irregular(runs) = self {
            for (run, &(end, _)) in runs.iter().enumerate().filter(|(_, (_, id))| ids.contains(*id)) {
                docs.insert_range(self.start_of(run)..end);
            }
        }
        ids.ranges().iter().filter_map(|ids| self.rows_of(ids)).for_each(|rows| docs.insert_range(rows));
    }
}

/// `ids` ascend, and leave none out.
pub(crate) fn encode(ids: &[u32]) -> Vec<u8> {
    let mut out = Vec::new();
    ids.chunk_by(|left, right| left == right).fold(0, |first, run| {
        [first, first + run.len() - 1].into_iter().for_each(|doc| wire::put_be32(&mut out, doc));
        first + run.len()
    });
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(pairs: &[i32], docs: u32, rows: Rows<'_>) -> Result<Vec<u32>> {
        let data = pairs.iter().flat_map(|bound| bound.to_be_bytes()).collect();
        let mut out = Vec::new();
        SortedRuns::new(&data, pairs.len() as u32 / 2, docs)?.read(&rows, &mut out);
        Ok(out)
    }

    #[test]
    fn overlapping_ranges_give_the_lowest_id() {
        assert_eq!(ids(&[0, 2, 1, 3], 4, Rows::Range(0..4)).unwrap(), [0, 0, 0, 1]);
        assert_eq!(ids(&[1, 2, i32::MAX, i32::MIN, 0, 3], 4, Rows::List(&[0, 1, 3])).unwrap(), [2, 0, 2]);
    }

    #[test]
    fn finds_distant_rows() {
        let pairs: Vec<i32> = (0..100).flat_map(|id| [2 * id, 2 * id + 1]).collect();
        assert_eq!(ids(&pairs, 200, Rows::List(&[1, 2, 77, 78, 199])).unwrap(), [0, 1, 38, 39, 99]);
    }

    #[test]
    fn a_gap_is_damage() {
        assert!(ids(&[0, 0, 2, 3], 4, Rows::Range(0..4)).unwrap_err().to_string().contains("row 1 has no value"));
    }
}
