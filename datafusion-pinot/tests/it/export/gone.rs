//! Exports of a table whose segments go. A row's id is 100 times its day, plus a version.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion_pinot::pinot_segment::{Relabel, pack_as};
use datafusion_pinot::{Expired, Export, ExportSummary, PinotCatalog, PinotCatalogBuilder};
use serde_json::json;
use tempfile::TempDir;

use super::{assert_is_table, files, run};
use crate::support::{assert_mentions, batch_rows, builder, read_json, testdata, unpack};
use crate::upload::cluster::Entry;
use crate::upload::{config, folders, plain_cluster, schema, segments};

/// A segment of these ids, as a deep store has it.
pub fn archive(name: &str, ids: &[i32], replaces: &[(&str, usize)]) -> Vec<u8> {
    let replaces = replaces.iter().map(|&(name, shares)| (name.to_owned(), shares)).collect();
    let (server, mut archive) = (segments(&[ids]), Vec::new());
    pack_as(&folders(&server)[0], &Relabel { name: name.to_owned(), replaces, ..Relabel::default() }, &mut archive)
        .unwrap();
    archive
}

pub fn unpack_into(archive: &[u8], table: &Path) {
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(table).unwrap();
}

pub fn ids_in(files: impl IntoIterator<Item = PathBuf>) -> Vec<i32> {
    let read = |file| ParquetRecordBatchReader::try_new(File::open(file).unwrap(), 8192).unwrap();
    let rows = files.into_iter().flat_map(read).flat_map(|batch| batch_rows(&batch.unwrap()));
    let mut ids: Vec<i32> = rows.map(|row| row[0].as_i64().unwrap() as i32).collect();
    ids.sort();
    ids
}

pub fn data_files(lake: &Path) -> Vec<PathBuf> {
    files(lake).into_iter().filter(|file| file.extension().is_some_and(|extension| extension == "parquet")).collect()
}

struct Site {
    folder: TempDir,
    is_hybrid: bool,
}

impl Site {
    /// An OFFLINE segment `day<n>` for each of these days, which have been exported.
    fn with_days(days: std::ops::Range<i32>) -> Self {
        let site = Self { folder: TempDir::new().unwrap(), is_hybrid: false };
        days.for_each(|day| site.add(&format!("day{day}"), &[100 * day]));
        site.export(Export::default()).unwrap();
        site
    }

    fn half_of(&self, name: &str) -> PathBuf {
        self.folder.path().join(if name.contains("__") { "db/t_REALTIME" } else { "db/t_OFFLINE" })
    }

    fn add(&self, name: &str, ids: &[i32]) {
        unpack_into(&archive(name, ids, &[]), &self.half_of(name));
    }

    fn remove(&self, name: &str) {
        fs::remove_dir_all(self.half_of(name).join(name)).unwrap();
    }

    fn lake(&self) -> PathBuf {
        self.folder.path().join("lake")
    }

    fn catalog(&self) -> PinotCatalogBuilder {
        let (catalog, file) = (builder(&self.folder, "db"), self.folder.path().join("configs.json"));
        let configs = json!({"schema": schema(), "offline": config("OFFLINE"), "realtime": config("REALTIME")});
        fs::write(&file, configs.to_string()).unwrap();
        if self.is_hybrid { catalog.with_config(file) } else { catalog }
    }

    fn export(&self, export: Export) -> Result<ExportSummary, String> {
        run(&export, self.catalog(), &self.lake()).map_err(|error| error.to_string())
    }

    fn ids(&self) -> Vec<i32> {
        ids_in(data_files(&self.lake()))
    }

    fn contents(&self) -> Vec<(Vec<u8>, PathBuf)> {
        files(&self.lake()).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect()
    }

    #[track_caller]
    fn assert_refused(&self, export: Export, parts: &[&str]) {
        let before = self.contents();
        assert_mentions(&self.export(export).unwrap_err(), parts);
        assert!(self.contents() == before);
    }
}

fn keep() -> Export {
    Export::default().with_expired(Expired::Keep)
}

fn mirror() -> Export {
    Export::default().with_expired(Expired::Mirror)
}

#[test]
fn by_default_a_run_says_what_is_at_stake_and_changes_nothing() {
    let site = Site::with_days(0..4);
    site.remove("day0");
    site.remove("day1");
    site.add("day4", &[400]);
    let parts = ["2 rows of 2024-01-01 to 2024-01-02", "day0, day1", "--keep-expired", "--mirror"];
    site.assert_refused(Export::default(), &parts);
}

#[test]
fn a_segment_that_gave_no_rows_may_go() {
    let (site, export) = (Site::with_days(0..3), || Export::default().with_filter("id >= 100"));
    fs::remove_dir_all(site.lake()).unwrap();
    site.export(export()).unwrap();
    site.remove("day0");
    site.export(export()).unwrap();
    assert_eq!(site.ids(), [100, 200]);
}

#[test]
fn mirror_follows_retention_with_no_other_file_touched_and_refuses_a_hole() {
    let site = Site::with_days(0..4);
    let before = files(&site.lake());
    site.remove("day0");
    let summary = site.export(mirror()).unwrap();
    assert_eq!((summary.rows_written, summary.rows_removed, summary.files_removed), (0, 1, 1));
    assert!(files(&site.lake()).is_subset(&before));

    site.remove("day2");
    site.assert_refused(mirror(), &["day2", "2024-01-03", "--allow-missing"]);
    site.export(mirror().with_allow_missing(true)).unwrap();
    assert_eq!(site.ids(), [100, 300]);
}

#[test]
fn an_archive_takes_late_and_refreshed_segments_and_those_that_come_back() {
    let site = Site::with_days(0..3);
    let (first, held) = (site.half_of("").join("day0"), site.folder.path().join("held"));
    fs::rename(&first, &held).unwrap();
    assert_eq!(site.export(keep()).unwrap().rows_expired, 1);
    assert_eq!(read_json(site.lake().join("_manifest.json"))["manifestVersion"], 2);
    site.assert_refused(Export::default(), &["--keep-expired"]);

    site.add("late", &[1]);
    site.remove("day1");
    site.add("day1", &[101, 102]);
    site.export(keep()).unwrap();
    assert_eq!(site.ids(), [0, 1, 101, 102, 200]);

    fs::rename(&held, &first).unwrap();
    let summary = site.export(keep()).unwrap();
    assert_eq!((summary.rows, summary.rows_written, summary.rows_expired), (5, 0, 0));
}

#[test]
fn an_expired_name_that_is_used_for_other_times_is_another_segment() {
    let site = Site::with_days(0..2);
    site.remove("day0");
    site.export(keep()).unwrap();
    site.add("day0", &[500]);
    for _ in 0..2 {
        site.export(keep()).unwrap();
        assert_eq!(site.ids(), [0, 100, 500]);
    }
    site.remove("day0");
    unpack_into(&archive("fixed", &[501], &[("day0", 1)]), &site.half_of(""));
    site.export(keep()).unwrap();
    assert_eq!(site.ids(), [0, 100, 501]);
}

#[test]
fn an_expired_name_that_is_used_for_the_same_times_may_be_a_refresh() {
    let site = Site::with_days(0..2);
    site.remove("day0");
    site.export(keep()).unwrap();
    site.add("day0", &[1]);
    site.assert_refused(keep(), &["--replaced"]);
}

#[test]
fn an_archive_asks_whether_a_name_that_has_moved_to_other_days_is_a_refresh() {
    for (answer, ids) in
        [(keep().with_replaced(["day0"]), &[100, 500][..]), (keep().with_allow_overlap(true), &[0, 100, 500])]
    {
        let site = Site::with_days(0..2);
        site.remove("day0");
        site.add("day0", &[500]);
        site.assert_refused(keep(), &["other times", "2024-01-01", "The whole list is day0"]);
        site.export(answer).unwrap();
        site.export(keep()).unwrap();
        assert_eq!(site.ids(), ids);
    }
}

#[test]
fn a_refresh_may_grow_or_shrink_but_not_slide() {
    let site = Site::with_days(0..1);
    for (ids, slides) in [(&[0, 100, 200][..], false), (&[0, 100], false), (&[100, 200], true)] {
        site.remove("day0");
        site.add("day0", ids);
        assert_eq!(site.export(keep()).is_err(), slides);
    }
    assert_eq!(site.ids(), [0, 100]);
}

#[test]
fn the_oldest_segments_may_have_been_on_a_missing_disk_and_come_back_merged() {
    let site = Site::with_days(0..4);
    ["day0", "day1", "day2"].into_iter().for_each(|name| site.remove(name));
    site.export(keep()).unwrap();
    site.add("late", &[1, 201]);
    site.export(keep()).unwrap();
    site.add("compacted", &[0, 100, 200]);
    site.assert_refused(keep(), &["compacted", "The whole list is day0,day1,day2"]);
    site.export(keep().with_replaced(["day0", "day1", "day2"])).unwrap();
    assert_eq!(site.ids(), [0, 1, 100, 200, 201, 300]);
}

#[test]
fn an_archive_refuses_what_may_be_a_merge_until_it_is_told() {
    let site = Site::with_days(0..4);
    ["day0", "day1", "day2"].into_iter().for_each(|name| site.remove(name));
    site.add("both", &[0, 200]);
    site.assert_refused(keep(), &["both", "day0,day1,day2", "--replaced", "--allow-overlap"]);
    site.assert_refused(keep().with_replaced(["day0", "day2"]), &["The whole list is day1"]);
    site.assert_refused(keep().with_replaced(["dya0"]).with_allow_overlap(true), &["no segment \"dya0\""]);
    site.export(keep().with_replaced(["day0", "day2"]).with_allow_overlap(true)).unwrap();
    site.export(keep()).unwrap();
    assert_eq!(site.ids(), [0, 100, 200, 300]);
}

#[test]
fn a_segment_that_records_what_it_replaces_is_evidence() {
    let site = Site::with_days(0..3);
    site.remove("day1");
    unpack_into(&archive("first", &[101], &[("day1", 2)]), &site.half_of(""));
    site.assert_refused(Export::default(), &["day1"]);
    site.assert_refused(keep(), &["day1"]);
    unpack_into(&archive("second", &[102], &[("day1", 2)]), &site.half_of(""));
    site.export(Export::default()).unwrap();
    assert_eq!(site.ids(), [0, 101, 102, 200]);
}

#[test]
fn a_refresh_that_spreads_over_the_times_of_a_gone_segment_may_be_a_merge() {
    let site = Site::with_days(0..3);
    site.remove("day1");
    site.remove("day2");
    site.add("day1", &[200]);
    site.assert_refused(keep(), &["The whole list is day2"]);
}

#[test]
fn lineage_is_evidence_while_its_new_segments_live() {
    let (site, cluster) = (Site { folder: TempDir::new().unwrap(), is_hybrid: false }, plain_cluster());
    let catalog = || PinotCatalog::builder().controller(&cluster.url).with_cache_dir(site.folder.path().join(".cache"));
    let export = || run(&Export::default().with_skip_broker_check(true), catalog(), &site.lake());
    let replace = |old: &str, new: &str, id: i32| {
        cluster.state().store(archive(new, &[id], &[]));
        cluster
            .state()
            .lineage
            .insert(new.into(), Entry { from: vec![old.into()], to: vec![new.into()], state: "COMPLETED" });
    };
    cluster.state().store(archive("a", &[1], &[]));
    cluster.state().store(archive("other", &[100], &[]));
    export().unwrap();
    replace("a", "b", 2);
    replace("b", "c", 3);
    export().unwrap();
    assert_eq!(site.ids(), [3, 100]);

    replace("c", "d", 4);
    cluster.state().segments.remove("d");
    assert_mentions(&export().unwrap_err().to_string(), &["--keep-expired"]);

    // One of its two outputs lives, and has some of the same rows.
    cluster.state().store(archive("e", &[3], &[]));
    cluster.state().lineage.get_mut("d").unwrap().to.push("e".into());
    let archive = run(&keep().with_skip_broker_check(true), catalog(), &site.lake());
    assert_mentions(&archive.unwrap_err().to_string(), &["The whole list is c"]);
}

#[test]
fn the_time_boundary_is_no_evidence_for_days_that_the_offline_half_lacks() {
    let site = Site { folder: TempDir::new().unwrap(), is_hybrid: true };
    let [old, new] = ["t__0__0__20240101T0000Z", "t__0__1__20240101T0000Z"];
    site.add("day0", &[0]);
    site.add(old, &[101, 201, 301]);
    site.add(new, &[601]);
    site.export(keep()).unwrap();
    site.remove(old);
    site.add("later", &[300, 400, 500]);
    site.assert_refused(Export::default(), &[old]);
    site.assert_refused(keep(), &[old]);
}

#[test]
fn the_time_boundary_is_evidence_and_never_doubles_an_archive() {
    let site = Site { folder: TempDir::new().unwrap(), is_hybrid: true };
    let stream = |day: i32| format!("t__0__{day}__20240101T0000Z");
    (0..3).for_each(|day| site.add(&format!("day{day}"), &[100 * day]));
    (1..5).for_each(|day| site.add(&stream(day), &[100 * day + 1]));
    site.export(keep()).unwrap();
    assert_eq!(site.ids(), [0, 100, 201, 301, 401]);

    site.add("day3", &[300]);
    site.remove(&stream(2));
    site.export(Export::default()).unwrap();
    assert_eq!(site.ids(), [0, 100, 200, 301, 401]);

    // The boundary falls back, and shows the stream's copy of a day that the archive has from the other half.
    (1..4).for_each(|day| site.remove(&format!("day{day}")));
    site.assert_refused(keep(), &[&stream(1), "day1"]);
}

#[test]
fn an_archive_that_has_lost_a_file_says_so() {
    let site = Site::with_days(0..2);
    let first = data_files(&site.lake()).into_iter().find(|file| ids_in([file.clone()]) == [0]).unwrap();
    site.remove("day0");
    fs::remove_file(first).unwrap();
    site.assert_refused(keep(), &["is missing", "day0", "--allow-missing"]);
    site.export(keep().with_allow_missing(true)).unwrap();
    site.add("day0", &[0]);
    site.export(keep()).unwrap();
    assert_eq!(site.ids(), [0, 100]);
}

#[test]
fn a_dry_run_gives_the_figures_of_the_run_and_changes_nothing() {
    let (site, export) =
        (Site::with_days(0..2), || mirror().with_filter("id <> 202").with_partition_by("id % 2 AS odd"));
    fs::remove_dir_all(site.lake()).unwrap();
    site.export(export().with_dry_run(true)).unwrap();
    assert!(!site.lake().exists());
    site.export(export()).unwrap();
    site.remove("day0");
    site.add("day2", &[200, 201, 202, 203]);

    let before = site.contents();
    let foreseen = site.export(export().with_dry_run(true)).unwrap();
    assert!(site.contents() == before);
    let figures = |run: ExportSummary| (run.rows, run.files, run.rows_written, run.files_written, run.paths_removed);
    assert_eq!((foreseen.rows_written, foreseen.files_written, foreseen.rows_removed), (3, 2, 1));
    assert_eq!(figures(foreseen), figures(site.export(export()).unwrap()));
}

#[tokio::test]
async fn what_the_first_release_stored_is_taken_over_whole() {
    let stored = unpack(&testdata().join("stored-0.1.tar.gz"));
    let (lake, snapshot) = (stored.path().join("export"), stored.path().join("snapshot.json"));
    let catalog = || builder(&stored, "deepstore").with_config(&snapshot);
    let by_fruit = |export: Export| run(&export.with_partition_by("fruit"), catalog(), &lake).unwrap();
    let (before, ids) = (files(&lake), ids_in(data_files(&lake)));
    assert_eq!((by_fruit(Export::default()).rows_written, files(&lake)), (0, before));

    // Its one part mixes two segments, which an archive must hold apart.
    assert_eq!(by_fruit(keep()).rows_written, 100);
    let mut facts = read_json(&snapshot);
    facts["tables"]["shipments"]["segments"]["OFFLINE"].as_array_mut().unwrap().remove(0);
    fs::write(&snapshot, facts.to_string()).unwrap();
    assert_eq!((by_fruit(keep()).rows_expired, ids_in(data_files(&lake))), (40, ids));

    let imported = || builder(&stored, "imported");
    run(&Export::default(), imported(), &stored.path().join("sales")).unwrap();
    assert_is_table(&stored.path().join("sales"), imported()).await;
}

#[test]
fn an_old_part_that_mixes_an_expired_segment_with_a_live_one_is_kept_whole() {
    let stored = unpack(&testdata().join("stored-0.1.tar.gz"));
    let (lake, snapshot) = (stored.path().join("export"), stored.path().join("snapshot.json"));
    let mut facts = read_json(&snapshot);
    facts["tables"]["shipments"]["segments"]["OFFLINE"].as_array_mut().unwrap().remove(0);
    fs::write(&snapshot, facts.to_string()).unwrap();
    let before = files(&lake);
    for _ in 0..2 {
        let catalog = builder(&stored, "deepstore").with_config(&snapshot);
        let summary = run(&keep().with_partition_by("fruit"), catalog, &lake).unwrap();
        assert_eq!((summary.rows, summary.rows_expired, &files(&lake)), (100, 40, &before));
    }
}

#[test]
fn an_upsert_table_has_no_archive() {
    let state = crate::support::state("upsert-full");
    let refusal = run(&keep(), crate::configs::configured(&state, "server"), &state.path().join("out")).unwrap_err();
    assert_mentions(&refusal.to_string(), &["cannot follow upserts"]);
}

#[cfg(feature = "import")]
#[test]
fn a_decimal_has_one_type_in_every_export_of_a_table() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let schema = json!({"schemaName": "t", "dimensionFieldSpecs": [{"name": "amount", "dataType": "BIG_DECIMAL"}]});
    fs::write(path("schema.json"), schema.to_string()).unwrap();
    let add = |amount: &str| {
        fs::write(path("rows.csv"), format!("amount\n{amount}\n")).unwrap();
        datafusion_pinot::Import::new("t", [path("rows.csv")])
            .with_config(path("schema.json"))
            .run(path("db"))
            .unwrap();
    };
    let type_in = |lake: &str| {
        run(&Export::default(), builder(&folder, "db"), &path(lake)).map_err(|error| error.to_string())?;
        Ok::<_, String>(read_json(path(lake).join("_manifest.json"))["schema"][0]["type"].as_str().unwrap().to_owned())
    };
    add("10.5");
    assert_eq!(type_in("one/first").unwrap(), "Decimal128(38, 18)");
    add("10.55");
    assert_eq!(type_in("two/first").unwrap(), "Decimal128(38, 18)");
    add("0.0000000000000000000001");
    for lake in ["one/first", "one/second"] {
        assert_mentions(&type_in(lake).unwrap_err(), &["amount", "--decimal-type"]);
    }
    assert_eq!(type_in("three/first").unwrap(), "Decimal128(38, 22)");
    let period = run(&Export::default().with_filter("amount < 1"), builder(&folder, "db"), &path("four/first"));
    assert_mentions(&period.unwrap_err().to_string(), &["amount", "--decimal-type"]);
}
