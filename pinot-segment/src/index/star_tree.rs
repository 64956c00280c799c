//! Pre-aggregated records under a tree of dimensions: Pinot's `OffHeapStarTree` and `StarTreeV2Metadata`.
//!
//! ```text
//! tree (little-endian)   | magic | version | header size | dimensions … | node count | nodes, breadth first |
//! node                   | dimension | id, or -1 for all | first record | end record | aggregate record |
//!                        | first child | last child, inclusive; -1 in a leaf |
//! ```
//!
//! Records mix detail rows with aggregates, and "all" is stored as id 0, so they are only reached through the tree.

use std::sync::Arc;

use bytes::Bytes;

use crate::column::Column;
use crate::error::{Context, Result, ensure, error};
use crate::forward::{FixedByteIndex, ForwardIndex, PackedInts, id_width};
use crate::metadata::{PinotType, Properties, decode_text};
use crate::reader::SegmentReader;
use crate::select::{DocSet, IdSet};
use crate::wire;

const DATA_FILE: &str = "star_tree_index";
const MAP_FILE: &str = "star_tree_index_map";
const MAGIC: u64 = 0xBADD_A55B_00DA_D00D;
const NODE_BYTES: usize = 28;

/// The aggregates whose stored values are plain numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StarTreeFunction {
    /// The number of rows, as a LONG. Its column is `*`.
    Count,
    /// The sum, as a DOUBLE whatever the column's type.
    Sum,
    /// The minimum, as a DOUBLE.
    Min,
    /// The maximum, as a DOUBLE.
    Max,
}

impl StarTreeFunction {
    /// Whether `stored` is the name of this function of `column`.
    fn is_named(self, column: &str, stored: &str) -> bool {
        let function = match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        };
        stored.strip_prefix(function).and_then(|rest| rest.strip_prefix("__")) == Some(column)
    }
}

/// What one star-tree can answer. Trees ignore null vectors.
#[derive(Debug, Clone)]
pub struct StarTreeMetadata {
    /// The columns that the tree can filter and group by, from the root down.
    pub dimensions: Vec<String>,
    /// The number of records.
    pub records: u32,
    aggregates: Vec<String>,
    number: usize,
}

impl StarTreeMetadata {
    /// A tree whose keys make no sense is left out, since the rows do not depend on it.
    pub(crate) fn parse_all(properties: &Properties<'_>) -> Vec<Self> {
        let count: usize = properties.required("startree.v2.count").unwrap_or(0);
        let parse = |number: usize| {
            let key = |name: &str| format!("startree.v2.{number}.{name}");
            let records = properties.required::<i32>(&key("total.docs")).ok()?.try_into().ok()?;
            Some(Self {
                dimensions: properties.list(&key("split.order")),
                records,
                aggregates: properties.list(&key("function.column.pairs")),
                number,
            })
        };
        (0..count).map_while(parse).collect()
    }

    /// Whether the records hold `function` of `column`.
    pub fn has_aggregate(&self, function: StarTreeFunction, column: &str) -> bool {
        self.aggregates.iter().any(|name| function.is_named(column, name))
    }
}

/// How a query uses one dimension of a tree.
#[derive(Debug, Clone, Default)]
pub struct DimensionUse {
    /// The only ids that may match, if the dimension is filtered.
    pub ids: Option<IdSet>,
    /// Whether records must keep this dimension's true value: for grouping, or for a filter that is applied later.
    pub is_needed: bool,
}

/// One star-tree of a segment.
#[derive(Debug)]
pub struct StarTree {
    metadata: StarTreeMetadata,
    nodes: Bytes,
    dimensions: Vec<Arc<Column>>,
    aggregates: Vec<(String, Arc<Column>)>,
    file: std::path::PathBuf,
}

impl StarTree {
    pub(crate) fn open(segment: &SegmentReader, metadata: &StarTreeMetadata) -> Result<Self> {
        let file = segment.metadata().path().join(DATA_FILE);
        Self::parse(segment, metadata, &file).in_part("star-tree").in_file(&file)
    }

    fn parse(segment: &SegmentReader, metadata: &StarTreeMetadata, file: &std::path::Path) -> Result<Self> {
        let (data, map) = (segment.storage().file(DATA_FILE)?, segment.storage().file(MAP_FILE)?);
        let map = decode_text(&map);
        let map = Properties::parse(&map);
        let part = |column: &str, kind: &str| {
            let [offset, size] =
                ["OFFSET", "SIZE"].map(|key| map.required(&format!("{}.{column}.{kind}.{key}", metadata.number)));
            wire::section(&data, offset?, size?)
        };

        let tree = part("null", "STAR_TREE")?;
        ensure!(tree.starts_with(&MAGIC.to_le_bytes()), "the tree's header is missing");
        if wire::le32(&tree, 8)? != 1 {
            return Err(error!(Unsupported, "tree version {}", wire::le32(&tree, 8)?));
        }
        let header = wire::le32(&tree, 12)?;
        let nodes = wire::section(&tree, header, NODE_BYTES * wire::le32(&tree, header.saturating_sub(4))?)?;

        let mut dimensions = Vec::new();
        for name in &metadata.dimensions {
            let source = segment.column(name)?;
            let ids = PackedInts::new(
                &part(name, "FORWARD_INDEX")?,
                0,
                metadata.records as usize,
                id_width(source.metadata()),
            )?;
            dimensions.push(Arc::new(source.with_records(None, ForwardIndex::Ids(ids), metadata.records, file)?));
        }
        let mut aggregates = Vec::new();
        for name in &metadata.aggregates {
            let data_type = match name.split_once("__") {
                Some(("count", "*")) => PinotType::Long,
                Some(("sum" | "min" | "max", _)) => PinotType::Double,
                _ => continue,
            };
            let (Some(number), Some(template)) = (data_type.number(), dimensions.first()) else { continue };
            let values =
                ForwardIndex::Numbers(FixedByteIndex::new(&part(name, "FORWARD_INDEX")?, metadata.records, 8)?, number);
            let column = template.with_records(Some((name, data_type)), values, metadata.records, file)?;
            aggregates.push((name.clone(), Arc::new(column)));
        }
        Ok(Self { metadata: metadata.clone(), nodes, dimensions, aggregates, file: file.to_owned() })
    }

    /// What the tree can answer.
    pub fn metadata(&self) -> &StarTreeMetadata {
        &self.metadata
    }

    /// A dimension as a column whose rows are the tree's records. It shares the segment's dictionary.
    pub fn dimension(&self, name: &str) -> Option<&Arc<Column>> {
        self.dimensions.iter().find(|column| column.metadata().name == name)
    }

    /// An aggregate as a column whose rows are the tree's records.
    pub fn aggregate(&self, function: StarTreeFunction, column: &str) -> Option<&Arc<Column>> {
        self.aggregates.iter().find(|(name, _)| function.is_named(column, name)).map(|(_, column)| column)
    }

    /// Records that count each row once and keep the true value of each dimension in use, given in the tree's order.
    ///
    /// Leaves are not split further, so the caller still applies its filters to the records.
    pub fn records(&self, uses: &[DimensionUse]) -> Result<DocSet> {
        self.walk(uses).in_part("star-tree").in_file(&self.file)
    }

    fn walk(&self, uses: &[DimensionUse]) -> Result<DocSet> {
        let field =
            |node: usize, field: usize| wire::array(&self.nodes, NODE_BYTES * node + 4 * field).map(i32::from_le_bytes);
        let is_used = |dimension: &DimensionUse| dimension.is_needed || dimension.ids.is_some();
        let depth_needed = uses.iter().rposition(is_used).map_or(0, |last| last + 1);
        let mut records = DocSet::empty(0..self.metadata.records);
        let mut add = |start: i32, end: i32| {
            ensure!(
                0 <= start && start <= end && end as u32 <= self.metadata.records,
                "records {start} to {end} do not exist"
            );
            records.insert_range(start as u32..end as u32);
            Ok(())
        };
        let (mut pending, mut budget) = (vec![(0, 0)], self.nodes.len() / NODE_BYTES);
        while let Some((node, depth)) = pending.pop() {
            if depth >= depth_needed {
                add(field(node, 4)?, field(node, 4)?.saturating_add(1))?;
                continue;
            }
            let (Ok(first), Ok(last)) = (usize::try_from(field(node, 5)?), usize::try_from(field(node, 6)?)) else {
                add(field(node, 2)?, field(node, 3)?)?;
                continue;
            };
            // Each node has one parent, so a walk that outlasts the node count has met a cycle.
            ensure!(first <= last && last - first < budget, "node {node} has invalid children");
            budget -= last - first + 1;
            ensure!(field(first, 0)? as usize == depth, "node {first} is at the wrong depth");
            let has_star = field(first, 1)? == -1;
            if has_star && !is_used(&uses[depth]) {
                pending.push((first, depth + 1));
                continue;
            }
            for child in first + usize::from(has_star)..=last {
                let id = field(child, 1)? as u32;
                if uses[depth].ids.as_ref().is_none_or(|ids| ids.contains(id)) {
                    pending.push((child, depth + 1));
                }
            }
        }
        Ok(records)
    }
}
