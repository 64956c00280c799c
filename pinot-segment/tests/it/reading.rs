use std::fs;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use pinot_segment::{ColumnCursor, DocSet, Key, Rows, SegmentReader, ValueSet};

use crate::{assert_mentions, case, testdata};

#[test]
fn reads_whole_columns_and_batches() {
    let path = testdata().join("baseballStats_OFFLINE/baseballStats_0");
    for segment in [SegmentReader::open(&path).unwrap(), SegmentReader::open(path.join("v3")).unwrap()] {
        assert_eq!((segment.metadata().total_docs, segment.metadata().table_name.as_str()), (97_889, "baseballStats"));
        assert_eq!(segment.read_int_column("hits").unwrap().iter().sum::<i32>(), 3_692_601);
        assert_eq!(segment.read_string_column("playerID").unwrap()[0], "aardsda01");
        assert_eq!(segment.batches().unwrap().map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 97_889);
        assert_mentions(
            segment.read_int_column("playerID").unwrap_err(),
            &["column \"playerID\"", "cannot be read as Int32"],
        );
        assert_mentions(segment.read_int_column("nothing").unwrap_err(), &["column \"nothing\"", "no such column"]);
    }
}

#[test]
fn a_file_that_could_not_be_read_is_tried_again() {
    let folder = tempfile::tempdir().unwrap();
    let keys = ["dataType = INT", "cardinality = 1", "isSorted = true"].map(|key| format!("column.c.{key}\n")).concat();
    let metadata = format!("segment.name = s\nsegment.total.docs = 2\nsegment.dimension.column.names = c\n{keys}");
    let (forward, aside) = (folder.path().join("c.sv.sorted.fwd"), folder.path().join("aside"));
    fs::write(folder.path().join("metadata.properties"), metadata).unwrap();
    fs::write(folder.path().join("c.dict"), [0, 0, 0, 7]).unwrap();
    fs::write(&forward, [0, 0, 0, 0, 0, 0, 0, 1]).unwrap();

    let segment = SegmentReader::open(folder.path()).unwrap();
    fs::rename(&forward, &aside).unwrap();
    assert_mentions(segment.read_int_column("c").unwrap_err(), &["c.sv.sorted.fwd"]);
    fs::rename(&aside, &forward).unwrap();
    assert_eq!(segment.read_int_column("c").unwrap(), [7, 7]);
}

#[test]
fn large_values_end_a_batch_early() {
    // Nine rows that share one dictionary entry of 3 MB.
    let folder = tempfile::tempdir().unwrap();
    let keys = "dataType = STRING,cardinality = 1,isSorted = true,lengthOfEachEntry = 3000000"
        .split(',')
        .map(|key| format!("column.c.{key}\n"));
    let metadata = "segment.name = s\nsegment.total.docs = 9\nsegment.dimension.column.names = c\n".to_owned()
        + &keys.collect::<String>();
    fs::write(folder.path().join("metadata.properties"), metadata).unwrap();
    fs::write(folder.path().join("c.dict"), "x".repeat(3_000_000)).unwrap();
    fs::write(folder.path().join("c.sv.sorted.fwd"), [0, 0, 0, 0, 0, 0, 0, 8]).unwrap();
    let batches: Vec<_> = SegmentReader::open(folder.path()).unwrap().batches().unwrap().map(Result::unwrap).collect();
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).collect::<Vec<_>>(), [2, 2, 2, 2, 1]);
    assert_eq!(batches[4].column(0).as_string_view().value(0).len(), 3_000_000);
}

#[test]
fn any_list_of_rows_reads_as_those_rows_of_the_whole_column() {
    for name in ["matrix-1.5.1", "clp-1.5.1", "clp-v2", "delta-codecs", "no-forward-index-1.5.1"] {
        let (_folder, path) = case(name);
        let segment = SegmentReader::open(path).unwrap();
        let docs = segment.metadata().total_docs;
        for column in &segment.metadata().columns {
            let mut cursor = ColumnCursor::new(segment.column(&column.name).unwrap());
            let whole = cursor.read(&Rows::Range(0..docs), &column.arrow_type()).unwrap();
            for step in [3, 17, 301] {
                let list: Vec<u32> = (1..docs).step_by(step).collect();
                let expected =
                    arrow::compute::take(&whole, &arrow::array::UInt32Array::from(list.clone()), None).unwrap();
                assert_eq!(
                    &cursor.read(&Rows::List(&list), &column.arrow_type()).unwrap(),
                    &expected,
                    "{}",
                    column.name
                );
            }
            assert_eq!(
                &cursor.read(&Rows::Range(77..docs), &column.arrow_type()).unwrap(),
                &whole.slice(77, docs as usize - 77)
            );
        }
    }
}

#[test]
fn range_indexes_of_both_versions_find_what_a_scan_finds() {
    for name in ["range-v1", "indexes-1.5.1", "indexes-0.12.1"] {
        let (_folder, path) = case(name);
        let (segment, mut checked) = (SegmentReader::open(path).unwrap(), 0);
        for metadata in &segment.metadata().columns {
            let column = segment.column(&metadata.name).unwrap();
            let key = |value: i64| {
                if metadata.value_type().is_floating() { Key::from(value as f64) } else { Key::from(value) }
            };
            for bound in [i64::MIN, -500, 0, 7, 30_000, i64::MAX] {
                let set = ValueSet::at_least(key(bound));
                let Some(mut found) = column.range_candidates(&set, 1 << 40).unwrap() else { continue };
                let mut scanned = DocSet::full(0..column.total_docs());
                ColumnCursor::new(Arc::clone(&column)).keep_values(&set, &mut scanned).unwrap();
                if !found.is_exact {
                    found.docs.intersect(&scanned);
                }
                assert_eq!(found.docs, scanned, "{name}: {} from {bound}", metadata.name);
                checked += 1;
            }
        }
        assert!(checked > 0, "{name}");
    }
}

#[test]
fn partition_metadata_rules_out_values_of_other_partitions() {
    let (_folder, path) = case("partitions-1.5.1");
    let segment = SegmentReader::open(path).unwrap();
    for name in ["murmur_string", "murmur3_string", "hashcode_string", "bytearray_string"] {
        let column = segment.metadata().column(name).unwrap();
        let may_hold = |value: &str| column.may_hold(&ValueSet::of([Key::Bytes(value.into())]));
        assert!(segment.read_string_column(name).unwrap().iter().all(|value| may_hold(value)), "{name}");
        assert!((0..100).filter(|number| may_hold(&format!("other{number}"))).count() < 50, "{name}");
    }
}

/// The development branch drops keys that it can derive, and can keep a dictionary beside raw values.
#[test]
fn reads_metadata_as_the_development_branch_writes_it() {
    let (_folder, path) = case("13-decimals-1.5.1");
    let expected: Vec<_> = SegmentReader::open(&path).unwrap().batches().unwrap().map(Result::unwrap).collect();
    let file = path.join("v3/metadata.properties");
    let text = fs::read_to_string(&file).unwrap().replace("lengthOfEachEntry", "lengthOfLongestElement");
    let text = text
        .replace("b_raw.hasDictionary = false", "b_raw.hasDictionary = true\ncolumn.b_raw.forwardIndexEncoding = RAW");
    let kept =
        text.lines().filter(|line| !["bitsPerElement", "totalDocs", "padding"].iter().any(|key| line.contains(key)));
    let open_struct = ["segment.complex.column.names = attributes", "column.attributes.dataType = OPEN_STRUCT"];
    fs::write(&file, kept.chain(open_struct).collect::<Vec<_>>().join("\n")).unwrap();
    let segment = SegmentReader::open(&path).unwrap();
    assert_eq!(segment.batches().unwrap().map(Result::unwrap).collect::<Vec<_>>(), expected);
    assert_eq!(segment.metadata().column("b_raw").unwrap().arrow_type(), DataType::Utf8View);
}

/// The oldest segments pad text with `%`, sort it padded, and append star-tree aggregates to their rows.
#[test]
fn reads_percent_padding_and_leaves_out_old_star_tree_rows() {
    let folder = tempfile::tempdir().unwrap();
    let keys = "dataType = STRING,cardinality = 3,bitsPerElement = 2,lengthOfEachEntry = 3"
        .split(',')
        .map(|key| format!("column.c.{key}\n"));
    let metadata =
        "segment.name = s\nsegment.total.docs = 4\nsegment.total.raw.docs = 3\nsegment.dimension.column.names = c\n";
    fs::write(folder.path().join("metadata.properties"), metadata.to_owned() + &keys.collect::<String>()).unwrap();
    fs::write(folder.path().join("c.dict"), "ALLa ba%%").unwrap();
    fs::write(folder.path().join("c.sv.unsorted.fwd"), [0b1001_1000]).unwrap();
    let segment = SegmentReader::open(folder.path()).unwrap();
    assert_eq!(segment.read_string_column("c").unwrap(), ["a", "a b", "a"]);
    assert_eq!(
        segment.column("c").unwrap().ids_in(&ValueSet::of([Key::Bytes("a".into())])).unwrap().ranges().first(),
        Some(&(2..3))
    );
    assert!(!segment.metadata().dictionary_is_exact(&segment.metadata().columns[0]));
}
