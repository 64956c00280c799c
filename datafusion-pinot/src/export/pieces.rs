//! Cuts a table into the stretches that an export keeps track of, and groups them into parts.

use std::sync::Arc;

use pinot_segment::DocSet;

use super::manifest::{Part, Source, digest};
use crate::snapshot::{Snapshot, TableSegment};

/// A large segment is cut at multiples of this, so that all cores can share it and an upsert redoes less of it.
const PIECE_DOCS: u32 = 1 << 19;

/// A guess for a segment that has yet to be downloaded.
const UNKNOWN_ROW_BYTES: u64 = 100;

/// Less than this is not worth a file and a thread of its own.
const MIN_PART_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) segment: Arc<TableSegment>,
    pub(crate) source: Source,
}

fn visible_within(segment: &TableSegment, first_doc: u32, docs: u32) -> DocSet {
    let mut visible = DocSet::full(first_doc..first_doc + docs);
    segment.visible.iter().for_each(|all| visible.intersect(all));
    visible
}

impl Piece {
    pub(super) fn rows(&self) -> TableSegment {
        let mut visible = DocSet::empty(0..self.segment.segment.total_docs);
        visible.unite(&visible_within(&self.segment, self.source.first_doc, self.source.docs));
        TableSegment::new(Arc::clone(&self.segment.segment), Some(visible))
    }

    pub(super) fn visible_rows(&self) -> u64 {
        self.source.visible_rows.into()
    }

    fn bytes(&self) -> u64 {
        let (segment, rows) = (&self.segment.segment, self.visible_rows());
        let known = |bytes: u64| (u128::from(bytes) * u128::from(rows) / u128::from(segment.total_docs)) as u64;
        segment.metadata().map_or(rows * UNKNOWN_ROW_BYTES, |metadata| known(metadata.size_in_bytes()))
    }
}

pub(super) fn cut(snapshot: &Snapshot) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for part in &snapshot.segments {
        let segment = &part.segment;
        let added = segment.added_columns().unwrap_or_default();
        for first_doc in (0..segment.total_docs).step_by(PIECE_DOCS as usize) {
            let docs = PIECE_DOCS.min(segment.total_docs - first_doc);
            let (mut state, mut visible_rows) = (added.clone().into_bytes(), docs);
            if part.visible.is_some() {
                let visible = visible_within(part, first_doc, docs);
                visible_rows = visible.len() as u32;
                if visible_rows < docs {
                    state.extend(visible.into_bits().bit_chunks().iter_padded().flat_map(u64::to_le_bytes));
                }
            }
            let source = Source {
                name: segment.name.clone(),
                crc: segment.crc(),
                first_doc,
                docs,
                visible_rows,
                state: digest(&state),
            };
            pieces.extend((visible_rows > 0).then(|| Piece { segment: Arc::clone(part), source }));
        }
    }
    pieces
}

/// Splits `earlier` into the parts that still hold and those that do not, and leaves in `pieces` what is yet to do.
pub(super) fn reuse(pieces: &mut Vec<Piece>, earlier: Vec<Part>) -> (Vec<Part>, Vec<Part>) {
    let mut wanted: foldhash::HashMap<Source, usize> = foldhash::HashMap::default();
    pieces.iter().for_each(|piece| *wanted.entry(piece.source.clone()).or_default() += 1);
    let take = |wanted: &mut foldhash::HashMap<Source, usize>, source: &Source| {
        wanted.get_mut(source).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    };
    let parts = earlier.into_iter().partition(|part| {
        let taken = part.segments.iter().take_while(|source| source.crc.is_some() && take(&mut wanted, source)).count();
        let holds = taken == part.segments.len() && taken > 0;
        for source in part.segments.iter().take(if holds { 0 } else { taken }) {
            wanted.entry(source.clone()).and_modify(|count| *count += 1);
        }
        holds
    });
    pieces.retain(|piece| take(&mut wanted, &piece.source));
    parts
}

/// What no two groups share.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grain {
    Piece,
    /// For workers that would each have to fetch a segment.
    Segment,
}

/// Groups neighbouring pieces into parts of about `part_bytes` of segments, or fewer if that keeps `workers` busy.
pub(super) fn group(pieces: Vec<Piece>, part_bytes: u64, workers: usize, grain: Grain) -> Vec<Vec<Piece>> {
    // What every run must redo is kept apart from what can last.
    let (lasting, passing): (Vec<_>, Vec<_>) = pieces.into_iter().partition(|piece| piece.source.crc.is_some());
    let mut groups: Vec<Vec<Piece>> = Vec::new();
    for pieces in [lasting, passing] {
        let total = pieces.iter().map(Piece::bytes).sum::<u64>().max(1);
        let fewest = total.div_ceil(part_bytes.max(1));
        let count = fewest.next_multiple_of(workers as u64).min(total / MIN_PART_BYTES).max(fewest);
        let (mut before, mut current) = (0, None);
        for piece in pieces {
            let slot = u128::from(before + piece.bytes() / 2) * u128::from(count) / u128::from(total);
            before += piece.bytes();
            let is_same_segment = |last: &Piece| Arc::ptr_eq(&last.segment, &piece.segment);
            match groups.last_mut() {
                Some(group) if current == Some(slot) => group.push(piece),
                Some(group) if grain == Grain::Segment && group.last().is_some_and(is_same_segment) => {
                    group.push(piece)
                }
                _ => {
                    current = Some(slot);
                    groups.push(vec![piece]);
                }
            }
        }
    }
    groups
}
