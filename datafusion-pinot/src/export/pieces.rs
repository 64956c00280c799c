//! Cuts a table into the stretches that an export keeps track of, and groups them into parts.

use std::sync::Arc;

use pinot_segment::DocSet;

use super::census::Census;
use super::manifest::{Source, Stretch, digest};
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

pub(super) fn cut(snapshot: &Snapshot, census: &Census) -> Vec<Piece> {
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
                half: census.half_of(&segment.name),
                times: census.visible_times(segment),
                is_expired: false,
            };
            pieces.extend((visible_rows > 0).then(|| Piece { segment: Arc::clone(part), source }));
        }
    }
    pieces
}

/// The pieces that no part holds yet.
#[derive(Default)]
pub(super) struct Wanted {
    /// In the table's order, with `None` for one that is taken.
    pieces: Vec<Option<Piece>>,
    /// Both halves of a table can have the same segment.
    places: foldhash::HashMap<Stretch, Vec<usize>>,
}

impl Wanted {
    pub(super) fn new(pieces: Vec<Piece>) -> Self {
        let mut places: foldhash::HashMap<Stretch, Vec<usize>> = foldhash::HashMap::default();
        for (at, piece) in pieces.iter().enumerate().filter(|(_, piece)| piece.source.crc.is_some()) {
            places.entry(piece.source.stretch()).or_default().push(at);
        }
        Self { pieces: pieces.into_iter().map(Some).collect(), places }
    }

    /// Takes the pieces of all these sources, and brings each source up to date. If one is not wanted, it takes none.
    pub(super) fn take(&mut self, sources: &mut [Source]) -> bool {
        let mut taken = Vec::new();
        for source in &*sources {
            let mut places = self.places.get(&source.stretch()).into_iter().flatten();
            match places.find_map(|&at| Some((at, self.pieces[at].take()?))) {
                Some(found) => taken.push(found),
                None => {
                    taken.into_iter().for_each(|(at, piece)| self.pieces[at] = Some(piece));
                    return false;
                }
            }
        }
        sources.iter_mut().zip(taken).for_each(|(source, (_, piece))| *source = piece.source);
        !sources.is_empty()
    }

    pub(super) fn into_pieces(self) -> Vec<Piece> {
        self.pieces.into_iter().flatten().collect()
    }
}

/// What a group of pieces is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grain {
    /// A part has pieces of one segment, so that its files can outlive that segment or go with it, and no others need change.
    Part,
    /// A task has whole segments, since its worker has to fetch each.
    #[cfg_attr(not(feature = "distributed"), allow(dead_code))]
    Task,
}

/// Groups neighbouring pieces into about `part_bytes` of segments, or fewer if that keeps `workers` busy.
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
            let last = groups.last().and_then(|group| group.last());
            let is_same_segment = last.is_some_and(|last| last.source.name == piece.source.name);
            let joins_last = match grain {
                Grain::Part => is_same_segment && current == Some(slot),
                Grain::Task => is_same_segment || current == Some(slot),
            };
            match groups.last_mut() {
                Some(group) if joins_last => group.push(piece),
                _ => {
                    current = Some(slot);
                    groups.push(vec![piece]);
                }
            }
        }
    }
    groups
}
