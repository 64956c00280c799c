use std::ops::Range;

/// The rows to decode, by doc id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rows<'a> {
    /// Consecutive rows.
    Range(Range<u32>),
    /// Rows in strictly ascending order.
    List(&'a [u32]),
}

impl<'a> Rows<'a> {
    /// The number of rows.
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(docs) => docs.len(),
        }
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// From the first row to just past the last.
    pub fn span(&self) -> Range<u32> {
        match self {
            Self::Range(range) => range.clone(),
            Self::List([]) => 0..0,
            Self::List([first, .., last]) => *first..last.saturating_add(1),
            Self::List([only]) => *only..only.saturating_add(1),
        }
    }

    /// The first `count` rows, and the rest.
    pub fn split_at(&self, count: usize) -> (Self, Self) {
        let count = count.min(self.len());
        match self {
            Self::Range(range) => {
                let middle = range.start + count as u32;
                (Self::Range(range.start..middle), Self::Range(middle..range.end))
            }
            Self::List(docs) => (Self::List(&docs[..count]), Self::List(&docs[count..])),
        }
    }

    /// The rows before `doc`, and the rest.
    pub fn split_before(&self, doc: u32) -> (Self, Self) {
        self.split_at(match self {
            Self::Range(range) => doc.saturating_sub(range.start) as usize,
            Self::List(docs) => docs.partition_point(|&found| found < doc),
        })
    }

    /// Each doc id.
    pub fn iter(&self) -> impl Iterator<Item = u32> + use<'a> {
        let (range, docs) = match self {
            Self::Range(range) => (range.clone(), &[][..]),
            Self::List(docs) => (0..0, *docs),
        };
        range.chain(docs.iter().copied())
    }
}
