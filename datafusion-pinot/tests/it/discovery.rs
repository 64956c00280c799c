//! Finding tables and segments in folders, and refusing what files alone cannot settle.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion_pinot::{PinotCatalog, PinotTable};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{assert_mentions, builder, case, copy_folder, error, rows, session, state, testdata, value};

const TEAMS: i64 = 51;

fn put_teams(root: &Path, segment: &str) -> PathBuf {
    copy_folder(&testdata().join("dimBaseballTeams_OFFLINE/dimBaseballTeams_0"), &root.join(segment));
    root.join(segment)
}

async fn count(catalog: datafusion_pinot::PinotCatalogBuilder, table: &str) -> i64 {
    value(&session(catalog, true), &format!("SELECT COUNT(*) FROM {table}")).await.as_i64().unwrap()
}

#[tokio::test]
async fn a_servers_scratch_folders_and_backups_are_not_segments() {
    let root = TempDir::new().unwrap();
    for segment in ["a", "tmp/tmp-b/b", "_tmp/c", "d.segment.tmp", "e.segment.bak"] {
        put_teams(&root.path().join("t_OFFLINE"), segment);
    }
    // The live name holds a half-made copy while the backup exists.
    fs::create_dir_all(root.path().join("t_OFFLINE/e/v3")).unwrap();
    fs::create_dir_all(root.path().join("t_OFFLINE/consumers")).unwrap();
    fs::write(root.path().join("t_OFFLINE/segment-stats.ser"), "x").unwrap();
    fs::write(root.path().join("t_OFFLINE/notes.txt"), "x").unwrap();
    assert_eq!(count(builder(&root, ""), "t").await, 2 * TEAMS);
}

#[tokio::test]
async fn any_folder_of_a_quickstart_opens_all_its_servers_with_one_copy_of_each_segment() {
    let root = TempDir::new().unwrap();
    for (server, segment) in [(0, "a"), (1, "a"), (1, "b"), (2, "c")] {
        put_teams(root.path(), &format!("quickstart/PinotServerDataDir{server}/t_OFFLINE/{segment}"));
    }
    put_teams(root.path(), "quickstart/PinotServerSegmentDir0/t_OFFLINE/d");
    for location in ["quickstart/PinotServerDataDir0", "quickstart/PinotServerDataDir2/", "quickstart", ""] {
        assert_eq!(count(builder(&root, location), "t").await, 3 * TEAMS, "{location}");
    }
}

#[tokio::test]
async fn a_location_can_be_a_table_a_segment_or_an_archive() {
    let root = TempDir::new().unwrap();
    put_teams(root.path(), "t_OFFLINE/a");
    put_teams(root.path(), "loose/a");
    for (location, table) in [
        ("t_OFFLINE", "t"),
        ("t_OFFLINE/a", "t"),
        ("t_OFFLINE/a/v3", "t"),
        ("loose", "dimBaseballTeams"),
        ("loose/a", "dimBaseballTeams"),
    ] {
        assert_eq!(count(builder(&root, location), table).await, TEAMS, "{location}");
        assert_eq!(PinotTable::open_table(root.path().join(location)).unwrap().num_rows(), 51);
    }
    assert_eq!(count(builder(&case("25-archive-codecs"), "data/sample_OFFLINE/sample_2"), "sample").await, 4);
    assert_mentions(
        &PinotCatalog::new(root.path().join("nowhere")).unwrap_err().to_string(),
        &["nowhere", "No such file"],
    );
}

#[tokio::test]
async fn databases_become_schemas() {
    let root = TempDir::new().unwrap();
    put_teams(root.path(), "sport.t_OFFLINE/a");
    put_teams(root.path(), "u_OFFLINE/a");
    assert_eq!(count(builder(&root, ""), "sport.t").await, TEAMS);
    assert_eq!(builder(&root, "").build().unwrap().table_names().unwrap(), ["u", "sport.t"]);
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_flag_and_affects_one_table() {
    let realtime = state("realtime");
    put_teams(realtime.path(), "server/t_OFFLINE/a");
    let files_alone = session(builder(&realtime, "server"), true);
    assert_mentions(
        &error(&files_alone, "SELECT * FROM sales").await,
        &["\"sales\" is refused", "upserts", "--append-only"],
    );
    assert_eq!(value(&files_alone, "SELECT COUNT(*) FROM t").await, json!(TEAMS));
    assert!(rows(&files_alone, "SHOW TABLES").await.unwrap().iter().any(|row| row[2] == "sales"));
    assert_eq!(count(builder(&realtime, "server").with_append_only(true), "sales").await, 150);

    let hybrid = state("hybrid");
    for location in ["server", "deepstore"] {
        let catalog = builder(&hybrid, location).with_append_only(true);
        assert_mentions(
            &error(&session(catalog.clone(), true), "SELECT * FROM deliveries").await,
            &["overlap", "deliveries_OFFLINE"],
        );
        let halves =
            count(catalog.clone(), "deliveries_OFFLINE").await + count(catalog.clone(), "deliveries_realtime").await;
        assert_eq!(count(catalog.with_as_stored(true), "deliveries").await, halves);
    }

    let upserts = case("23-superseded");
    let catalog = builder(&upserts, "data").with_append_only(true);
    assert_mentions(
        &error(&session(catalog.clone(), true), "SELECT * FROM sample").await,
        &["has upserts", "--config"],
    );
    assert_eq!(count(catalog.with_as_stored(true), "sample").await, 2);
}

#[tokio::test]
async fn signs_of_replaced_or_absent_segments_refuse_a_table() {
    for (added, cause) in
        [("merged_1day_1704240000000_0_orders_0", "covers the time range"), ("orders_0_1704240000000", "two pushes")]
    {
        let offline = state("offline");
        let table = offline.path().join("server/orders_OFFLINE");
        copy_folder(&table.join("orders_0"), &table.join(added));
        assert_mentions(
            &error(&session(builder(&offline, "server"), true), "SELECT * FROM orders").await,
            &[cause, "--controller"],
        );
    }
    let root = TempDir::new().unwrap();
    for segment in ["t_1700000000000_0", "t_1700000000000_1"] {
        put_teams(&root.path().join("pushed_OFFLINE"), segment);
    }
    assert_eq!(count(builder(&root, ""), "pushed").await, 2 * TEAMS);
    put_teams(root.path(), "pushed_OFFLINE/t_1700000999999_0");
    assert_mentions(&error(&session(builder(&root, ""), true), "SELECT * FROM pushed").await, &["two pushes"]);
    put_teams(root.path(), "t_OFFLINE/a");
    fs::write(root.path().join("t_OFFLINE/b.tier"), "cold").unwrap();
    assert_mentions(&error(&session(builder(&root, ""), true), "SELECT * FROM t").await, &["segment b", "--also"]);
    put_teams(root.path(), ".cold/t_OFFLINE/b");
    assert_eq!(count(builder(&root, "").filesystem(root.path().join(".cold")), "t").await, 2 * TEAMS);
}

#[tokio::test]
async fn a_damaged_segment_fails_its_table_and_is_never_skipped() {
    let root = TempDir::new().unwrap();
    put_teams(root.path(), "t_OFFLINE/a");
    fs::remove_file(put_teams(root.path(), "t_OFFLINE/b").join("v3/metadata.properties")).unwrap();
    put_teams(root.path(), "u_OFFLINE/a");
    fs::write(root.path().join("u_OFFLINE/u_1"), "not an archive").unwrap();
    let session = session(builder(&root, ""), true);
    assert_mentions(&error(&session, "SELECT COUNT(*) FROM t").await, &["b/v3/metadata.properties", "missing"]);
    assert_mentions(&error(&session, "SELECT COUNT(*) FROM u").await, &["u_1", "not a gzip"]);
}

#[tokio::test]
async fn new_segments_and_tables_appear_without_a_restart() {
    let root = TempDir::new().unwrap();
    put_teams(root.path(), "t_OFFLINE/a");
    let session = session(builder(&root, ""), true);
    session
        .context()
        .register_table("held", Arc::new(PinotTable::open_table(root.path().join("t_OFFLINE")).unwrap()))
        .unwrap();
    assert_eq!(value(&session, "SELECT COUNT(teamName || '') FROM t").await, json!(TEAMS));
    put_teams(root.path(), "t_OFFLINE/b");
    put_teams(root.path(), "u_OFFLINE/a");
    for (table, expected) in [("t", 2 * TEAMS), ("held", 2 * TEAMS), ("u", TEAMS)] {
        assert_eq!(value(&session, &format!("SELECT COUNT(teamName || '') FROM {table}")).await, json!(expected));
    }
}

/// Follows the file operations of Pinot's `BaseTableDataManager`.
#[tokio::test]
async fn queries_during_reloads_and_refreshes_give_the_whole_table_or_an_error() {
    let root = TempDir::new().unwrap();
    let segment = ["a", "b", "c"].map(|name| put_teams(root.path(), &format!("t_OFFLINE/{name}")))[1].clone();
    let (answered, answers) = std::sync::mpsc::channel();
    let server = std::thread::spawn(move || {
        for round in 0..15 {
            let (backup, old) = (segment.with_extension("segment.bak"), segment.with_extension("segment.tmp"));
            fs::rename(&segment, &backup).unwrap();
            copy_folder(&backup, &segment);
            fs::rename(&backup, &old).unwrap();
            fs::remove_dir_all(old).unwrap();
            let download = segment.with_file_name("tmp/tmp-b-3f2c1a9e-7b1d-4c55-9a10-0e6f5d4c3b2a");
            let fresh = put_teams(&download, "b");
            fs::remove_dir_all(&segment).unwrap();
            fs::rename(fresh, &segment).unwrap();
            fs::remove_dir(download).unwrap();
            // Each change must be followed by an answer. The first may come from a query that began before it.
            answers.try_iter().for_each(drop);
            for _ in 0..2 {
                let answer = answers.recv_timeout(std::time::Duration::from_secs(30));
                assert!(answer.is_ok(), "every query after round {round} was refused");
            }
        }
    });
    let session = session(builder(&root, ""), true);
    while !server.is_finished() {
        match rows(&session, "SELECT teamID FROM t").await {
            Ok(rows) => {
                assert_eq!(rows.len(), 153);
                // The server may just have finished.
                answered.send(()).ok();
            }
            Err(error) => {
                // A folder that is listed while it is being deleted lacks some files.
                let causes = ["chang", "being refreshed", "the file is missing"];
                assert!(causes.iter().any(|cause| error.to_string().contains(cause)), "{error}")
            }
        }
    }
    server.join().unwrap();
    assert_eq!(rows(&session, "SELECT teamID FROM t").await.unwrap().len(), 153);
}

const DOWNLOAD_OF_B: &str = "t_OFFLINE/tmp/tmp-b-3f2c1a9e-7b1d-4c55-9a10-0e6f5d4c3b2a/b";

#[tokio::test]
async fn a_swap_that_does_not_end_is_an_error() {
    let root = TempDir::new().unwrap();
    put_teams(root.path(), "t_OFFLINE/a");
    put_teams(root.path(), DOWNLOAD_OF_B);
    fs::create_dir(root.path().join("t_OFFLINE/b")).unwrap();
    let failure = rows(&session(builder(&root, ""), true), "SELECT COUNT(*) FROM t").await.unwrap_err();
    assert_mentions(&failure.to_string(), &["segment b", "being refreshed"]);
}

#[tokio::test]
async fn a_gap_that_a_segment_has_left_is_an_error_and_a_first_download_is_not() {
    let root = TempDir::new().unwrap();
    put_teams(root.path(), "t_OFFLINE/a");
    let (segment, select) = (root.path().join("t_OFFLINE/b"), "SELECT COUNT(*) FROM t");
    fs::create_dir(&segment).unwrap();
    assert_mentions(&error(&session(builder(&root, ""), true), select).await, &["t_OFFLINE/b is empty"]);
    assert_eq!(count(builder(&root, "").with_as_stored(true), "t").await, TEAMS);
    put_teams(root.path(), ".replica/t_OFFLINE/b");
    assert_eq!(count(builder(&root, "").filesystem(root.path().join(".replica")), "t").await, 2 * TEAMS);

    fs::remove_dir(&segment).unwrap();
    put_teams(root.path(), DOWNLOAD_OF_B);
    assert_eq!(count(builder(&root, ""), "t").await, TEAMS);
    // The old copy goes after the new one has come.
    fs::create_dir(&segment).unwrap();
    fs::remove_dir(&segment).unwrap();
    assert_mentions(&error(&session(builder(&root, ""), true), select).await, &["segment b is being refreshed"]);
}

#[tokio::test]
async fn one_of_several_locations_cannot_be_empty_or_become_so() {
    let root = TempDir::new().unwrap();
    put_teams(root.path(), "one/t_OFFLINE/a");
    let both = || builder(&root, "one").filesystem(root.path().join("two"));
    assert_mentions(&both().build().unwrap_err().to_string(), &["two"]);
    for folder in ["two", "two/lost+found", "two/t_OFFLINE"] {
        fs::create_dir(root.path().join(folder)).unwrap();
        assert_mentions(&both().build().unwrap_err().to_string(), &["two: it holds no segment"]);
    }
    let segment = put_teams(root.path(), "two/t_OFFLINE/b");
    let session = session(both(), true);
    assert_eq!(value(&session, "SELECT COUNT(*) FROM t").await, json!(2 * TEAMS));
    fs::remove_dir_all(segment).unwrap();
    assert_mentions(&error(&session, "SELECT COUNT(*) FROM t").await, &["two: it holds no segment"]);
}

/// A session that has never seen the segment cannot know that it is missing, so it must wait.
#[tokio::test]
async fn a_first_query_waits_for_a_segment_that_is_being_swapped() {
    // The one sign of the segment is its download, or its emptied folder.
    for (copy, is_emptied) in [(DOWNLOAD_OF_B, false), (".elsewhere/b", true)] {
        let root = TempDir::new().unwrap();
        put_teams(root.path(), "t_OFFLINE/a");
        let fresh = put_teams(root.path(), copy);
        let session = session(builder(&root, ""), true);
        // Either way, the table's folder has just changed.
        let segment = root.path().join("t_OFFLINE/b");
        fs::create_dir(&segment).unwrap();
        if !is_emptied {
            fs::remove_dir(&segment).unwrap();
        }
        let server = std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            fs::rename(fresh, segment).unwrap();
        });
        assert_eq!(value(&session, "SELECT COUNT(*) FROM t").await, json!(2 * TEAMS));
        server.join().unwrap();
    }
}

#[tokio::test]
async fn a_segment_that_changes_after_planning_is_an_error_and_then_is_read_afresh() {
    let root = TempDir::new().unwrap();
    let segment = put_teams(root.path(), "t_OFFLINE/a");
    let session = session(builder(&root, ""), true);
    let plan = session.sql("SELECT teamName FROM t").await.unwrap().create_physical_plan().await.unwrap();
    fs::rename(&segment, root.path().join(".old")).unwrap();
    put_teams(root.path(), "t_OFFLINE/a");
    let failure = datafusion::physical_plan::collect(plan, session.context().task_ctx()).await.unwrap_err();
    assert_mentions(&failure.to_string(), &["t_OFFLINE/a/v3", "changed"]);
    assert_eq!(rows(&session, "SELECT teamName FROM t").await.unwrap().len(), 51);
}
