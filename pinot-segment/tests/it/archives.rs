use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;

use pinot_segment::{Access, ArchiveCache, ErrorKind, Health, Result, SegmentReader};
use tar::{EntryType, Header};

use crate::{assert_mentions, case};

fn gzip_tar(fill: impl FnOnce(&mut tar::Builder<Vec<u8>>)) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    fill(&mut tar);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, &tar.into_inner().unwrap()).unwrap();
    gzip.finish().unwrap()
}

/// One header, written without the checks that the `tar` crate makes.
fn one_entry(name: &str, kind: EntryType, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_mut_bytes()[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    gzip_tar(|tar| tar.get_mut().extend(header.as_bytes()))
}

fn open(cache: &ArchiveCache, identity: &str, archive: &[u8]) -> Result<SegmentReader> {
    cache.open(identity, Path::new("store/s_0"), Access::Map, || Ok(Cursor::new(archive)))
}

fn entries(cache: &Path, area: &str) -> usize {
    fs::read_dir(cache.join(area)).unwrap().count()
}

#[test]
fn unsafe_or_oversized_entries_are_refused_and_leave_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let cache = ArchiveCache::new(folder.path().join("cache"), u64::MAX);
    for (name, kind, size, cause) in [
        ("s/../../../../escaped", EntryType::Regular, 0, "leads outside"),
        (folder.path().join("escaped").to_str().unwrap(), EntryType::Regular, 0, "leads outside"),
        ("loose", EntryType::Regular, 0, "outside the segment's folder"),
        ("s/link", EntryType::Symlink, 0, "is a link"),
        ("s/link", EntryType::Link, 0, "is a link"),
        ("s/huge", EntryType::Regular, 1 << 40, "exceeds the limit"),
        ("s/short", EntryType::Regular, 1 << 20, "ends inside"),
    ] {
        assert_mentions(open(&cache, name, &one_entry(name, kind, size)).unwrap_err(), &["store/s_0", cause]);
    }
    assert!(!folder.path().join("escaped").exists());
    assert_eq!(["unpacked", "partial"].map(|area| entries(&folder.path().join("cache"), area)), [0, 0]);
}

#[test]
fn every_codec_opens_and_a_cut_archive_does_not() {
    let (folder, first) = case("25-archive-codecs");
    let cache = ArchiveCache::new(folder.path().join("cache"), u64::MAX);
    for entry in fs::read_dir(first.parent().unwrap()).unwrap() {
        let path = entry.unwrap().path();
        let bytes = fs::read(&path).unwrap();
        assert_eq!(open(&cache, "cut", &bytes[..bytes.len() / 2]).unwrap_err().kind(), ErrorKind::Corrupt);
        let segment = cache
            .open(path.to_str().unwrap(), &path, Access::Read, || File::open(&path).map_err(pinot_segment::Error::from))
            .unwrap();
        assert_eq!((segment.read_int_column("id").unwrap().len(), segment.verify().health), (4, Health::Intact));
    }
}

#[test]
fn a_checksum_mismatch_in_an_archive_is_damage() {
    let (folder, segment) = case("19-null-vector");
    let metadata = segment.join("v3/metadata.properties");
    fs::write(&metadata, fs::read_to_string(&metadata).unwrap() + "# a note\n").unwrap();
    let archive = gzip_tar(|tar| tar.append_dir_all("s", &segment).unwrap());
    let verification = open(&ArchiveCache::new(folder.path().join("cache"), 0), "s", &archive).unwrap().verify();
    assert_eq!(verification.health, Health::Damaged);
    assert_mentions(&verification.faults[0], &["store/s_0", "checksum"]);
}

#[test]
fn a_shared_cache_stays_within_its_limit_and_remembers_metadata() {
    let (folder, segment) = case("19-null-vector");
    let size = SegmentReader::open(&segment).unwrap().metadata().size_in_bytes();
    let archive = gzip_tar(|tar| tar.append_dir_all("s", &segment).unwrap());
    let path = folder.path().join("cache");
    // Separate instances share nothing but the folder, as separate processes would.
    let readers: Vec<SegmentReader> = std::thread::scope(|scope| {
        let work = || {
            (0..12)
                .map(|number| open(&ArchiveCache::new(&path, 4 * size), &number.to_string(), &archive).unwrap())
                .collect::<Vec<_>>()
        };
        [(); 3].map(|()| scope.spawn(work)).into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(readers.iter().all(|reader| reader.read_int_column("id").unwrap() == [0, 1, 2]));

    let cache = ArchiveCache::new(&path, 4 * size);
    open(&cache, "last", &archive).unwrap();
    assert!((1..=4).contains(&entries(&path, "unpacked")));
    assert_eq!(cache.metadata("0").unwrap().total_docs, 3);
    assert!(open(&cache, "last", b"never read").is_ok());
}

#[test]
fn a_segment_that_is_packed_under_another_name_is_as_healthy_as_it_was() {
    let (folder, segment) = case("matrix-1.5.1");
    let cache = ArchiveCache::new(folder.path().join("cache"), u64::MAX);
    let replaces = [("old, é".to_owned(), 1), ("older".to_owned(), 2)].into();
    let label = pinot_segment::Relabel { name: "renamed".into(), replaces, custom: [("a".into(), "b".into())].into() };
    let repack = |identity| {
        let mut archive = Vec::new();
        pinot_segment::pack_as(&segment, &label, &mut archive).unwrap();
        open(&cache, identity, &archive).unwrap()
    };
    let packed = repack("intact");
    assert_eq!((packed.metadata().name.as_str(), &packed.metadata().replaces), ("renamed", &label.replaces));
    assert_eq!(packed.verify().health, Health::Intact);

    fs::write(segment.join("v3/stray"), "not under the checksum").unwrap();
    assert_eq!(repack("changed").verify().health, Health::Damaged);
}
