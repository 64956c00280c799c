//! The command as a user runs it.
#![allow(clippy::unwrap_used)]

mod export;
mod files;
mod import;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use datafusion::arrow::compute::cast;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tempfile::TempDir;

const TESTDATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata");

/// The command, working in `folder` and keeping its cache there.
fn command(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-pinot"));
    command.args(arguments).current_dir(folder).env("DATAFUSION_PINOT_CACHE_DIR", folder.path().join("cache"));
    command
}

/// The exit status, standard output and standard error.
fn run(folder: &TempDir, arguments: &[&str]) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command(folder, arguments).output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn unpack(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(fs::File::open(format!("{TESTDATA}/{name}.tar.gz")).unwrap()))
        .unpack(&folder)
        .unwrap();
    folder
}

#[test]
fn text_formats_keep_nulls_lists_and_special_floats() {
    let folder = TempDir::new().unwrap();
    let sql =
        "SELECT teamID, NULL::INT AS n, ['a', NULL] AS l, 'NaN'::DOUBLE AS f FROM dimBaseballTeams ORDER BY 1 LIMIT 1";
    let output = |format| run(&folder, &["query", TESTDATA, sql, "--format", format]).1;
    assert_eq!(output("csv"), "teamID,n,l,f\nANA,,\"[\"\"a\"\",null]\",NaN\n");
    assert_eq!(output("ndjson"), "{\"teamID\":\"ANA\",\"n\":null,\"l\":[\"a\",null],\"f\":\"NaN\"}\n");
    assert!(output("table").contains("| ANA    | NULL | [a, NULL] | NaN |"));
    assert_eq!(
        run(&folder, &["query", TESTDATA, "SELECT hits FROM baseballStats WHERE hits < 0", "--format", "csv"]).1,
        "hits\n"
    );
}

#[test]
fn every_format_writes_every_type() {
    let folder = unpack("cases/matrix-1.5.1");
    let sql = "SELECT bytes_mv_dict, decimal_dict, map_raw, string_mv_dict, timestamp_mv_dict, float_dict, json_dict FROM sample";
    for file in ["out.csv", "out.ndjson", "out.arrow", "out.parquet", "out.txt"] {
        assert_eq!(run(&folder, &["query", "data", sql, "--output", file]), (0, String::new(), String::new()));
    }
    let open = |name| fs::File::open(folder.path().join(name)).unwrap();
    let arrow = StreamReader::try_new(open("out.arrow"), None).unwrap().next().unwrap().unwrap();
    let parquet = ParquetRecordBatchReader::try_new(open("out.parquet"), 8192).unwrap().next().unwrap().unwrap();
    assert_eq!(arrow.num_rows(), 2072);
    for (from_arrow, from_parquet) in arrow.columns().iter().zip(parquet.columns()) {
        // Parquet has no views.
        assert!(*from_arrow == cast(from_parquet, from_arrow.data_type()).unwrap(), "{}", from_arrow.data_type());
    }
    assert_eq!(BufReader::new(open("out.ndjson")).lines().count(), 2072);
}

#[test]
fn a_script_times_each_statement_and_a_failure_leaves_the_old_output() {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("q.sql"),
        "\u{FEFF}-- a; comment\r\nSELECT ';' AS a;\r\nSELECT COUNT(*) AS a FROM baseballStats;;\r\n",
    )
    .unwrap();
    let (status, output, log) =
        run(&folder, &["query", TESTDATA, "--file", "q.sql", "--format", "ndjson", "--timing", "--no-rules"]);
    assert_eq!((status, output.as_str()), (0, "{\"a\":\";\"}\n{\"a\":97889}\n"));
    assert_eq!(log.lines().filter(|line| line.starts_with("Time: ") && line.ends_with(" ms")).count(), 2);

    fs::write(folder.path().join("out.csv"), "old").unwrap();
    let (status, _, log) = run(
        &folder,
        &["query", TESTDATA, "SELECT 1; SELECT 1 / (hits - 262) FROM baseballStats", "--output", "out.csv"],
    );
    assert!(status == 1 && log.contains("Divide by zero"), "{log}");
    assert_eq!(fs::read_to_string(folder.path().join("out.csv")).unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn the_exit_status_tells_failure_from_wrong_usage() {
    let folder = unpack("cluster/realtime");
    let (status, output, log) = run(&folder, &["query", "server", "SELECT COUNT(*) FROM sales"]);
    assert!(status == 1 && output.is_empty() && log.starts_with("error: table \"sales\" is refused"), "{log}");
    assert_eq!(
        run(
            &folder,
            &[
                "query",
                "server",
                "SELECT COUNT(*) AS n FROM sales",
                "--config",
                "table-realtime.json",
                "--format",
                "csv"
            ]
        )
        .1,
        "n\n150\n"
    );
    assert_eq!(run(&folder, &["query", "server", "SELECT 1", "--format", "xml"]).0, 2);
    assert_eq!(run(&folder, &["snapshot"]).0, 2);
    assert_eq!(run(&folder, &["query", "nowhere", "SELECT 1"]).0, 1);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let folder = TempDir::new().unwrap();
    for format in ["table", "csv", "ndjson", "arrow", "parquet"] {
        let mut command = command(
            &folder,
            &["query", TESTDATA, "SELECT playerID, playerName, hits FROM baseballStats", "--format", format],
        );
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 4]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{format}: {output:?}");
    }
}

#[test]
fn verify_reports_every_bad_segment() {
    let folder = unpack("cluster/offline");
    let (status, report, _) = run(&folder, &["verify", "server"]);
    assert_eq!((status, report.matches("changed since built").count()), (0, 3));
    for name in ["orders_0", "orders_2"] {
        let file = folder.path().join("deepstore/orders").join(name);
        fs::write(&file, &fs::read(&file).unwrap()[..500]).unwrap();
    }
    let (status, report, log) = run(&folder, &["verify", "deepstore"]);
    assert!(status == 1 && log.contains("2 of 3"), "{log}");
    assert!(
        ["orders_0: damaged", "orders_1: intact", "orders_2: damaged"].iter().all(|line| report.contains(line)),
        "{report}"
    );
}

#[test]
fn a_killed_download_leaves_no_cache_entry() {
    let folder = unpack("cluster/offline");
    let archive = fs::read(folder.path().join("deepstore/orders/orders_0")).unwrap();
    let (listener, (stalled, has_stalled)) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let url = format!("http://{}/orders_0", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut held = None;
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (method, length) = (head[0].split(' ').next().unwrap(), archive.len());
            let _ = write!(
                stream,
                "HTTP/1.1 {} X\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n",
                if method == "PROPFIND" { 405 } else { 200 }
            );
            let is_first = method == "GET" && held.is_none();
            let _ = stream.write_all(
                &archive[..if method == "HEAD" {
                    0
                } else if is_first {
                    length - 50
                } else {
                    length
                }],
            );
            if is_first {
                held = Some(stream);
                stalled.send(()).unwrap();
            }
        }
    });
    let arguments = ["query", &url, "SELECT COUNT(fruit || '') AS n FROM orders", "--format", "csv"];
    let mut child = command(&folder, &arguments).spawn().unwrap();
    has_stalled.recv().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(200));
    child.kill().unwrap();
    child.wait().unwrap();
    let entries = |area: &str| fs::read_dir(Path::new(&folder.path().join("cache")).join(area)).unwrap().count();
    assert_eq!(["partial", "unpacked", "outlines"].map(entries), [1, 0, 0]);
    assert_eq!(run(&folder, &arguments).1, "n\n50\n");
    assert_eq!(entries("partial"), 0);
}

#[test]
fn a_password_in_the_url_of_a_file_reaches_no_error() {
    let folder = TempDir::new().unwrap();
    for url in ["http://me:secret@127.0.0.1:1/a.parquet", "http://127.0.0.1:1/a.parquet?signature=secret"] {
        let (status, _, log) = run(&folder, &["query", TESTDATA, &format!("SELECT * FROM '{url}'")]);
        assert!(status == 1 && log.contains("cannot hold a password") && !log.contains("secret"), "{log}");
    }
}

#[test]
fn a_sort_spills_under_a_memory_limit() {
    let (folder, rows) =
        (TempDir::new().unwrap(), "SELECT playerName, hits * value AS n FROM baseballStats, range(12)");
    let sql = format!("EXPLAIN ANALYZE {rows} ORDER BY n");
    let (status, plan, log) = run(&folder, &["query", TESTDATA, &sql, "--memory-limit", "48M", "--format", "csv"]);
    assert_eq!(status, 0, "{log}");
    let sort = plan.lines().find(|line| line.contains("SortExec")).unwrap();
    assert!(
        sort.contains("output_rows=1.17 M") && sort.contains("spill_count=") && !sort.contains("spill_count=0"),
        "{sort}"
    );
}

#[test]
fn only_a_copy_that_succeeds_replaces_a_file() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("out.csv");
    fs::write(&file, "old").unwrap();
    for (select, status, text) in
        [("[1] AS a", 1, "old"), ("1 / (hits - 262) FROM baseballStats", 1, "old"), ("1 AS a", 0, "a\n1\n")]
    {
        assert_eq!(run(&folder, &["query", TESTDATA, &format!("COPY (SELECT {select}) TO 'out.csv'")]).0, status);
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
    let failing = "COPY (SELECT 1 / (hits - 262) FROM baseballStats) TO 'new.csv'";
    assert!(run(&folder, &["query", TESTDATA, failing]).0 == 1 && !folder.path().join("new.csv").exists());
}
