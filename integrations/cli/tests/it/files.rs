//! The files that results go to, and what a run that is stopped leaves behind.

use std::fs;
use std::io::Read;

use tempfile::TempDir;

use crate::{TESTDATA, run};

#[test]
fn an_output_has_the_format_of_its_extension_or_is_refused() {
    let folder = TempDir::new().unwrap();
    let query =
        |flags: &[&str]| run(&folder, &[&["query", TESTDATA, "SELECT 'a,b' AS x, 'c\td' AS y"], flags].concat());
    for (flags, cause) in [
        (["--output", "a.xlsx"], "--format"),
        (["--output", "a.csv.xz"], ".gz"),
        (["--output", "a.csv/"], "a.csv/"),
        (["--output", "absent/a.csv"], "absent/a.csv"),
        (["--output", "s3://b/a.csv"], "--output takes a local path"),
        (["--config", "s3://b/a.json"], "--config takes a local path"),
        (["--cache-dir", "gs://b/cache"], "--cache-dir takes a local path"),
    ] {
        let (status, _, log) = query(&flags);
        assert!(status == 1 && log.contains(cause), "{log}");
    }
    assert_eq!(query(&["--output", "-", "--format", "tsv"]).1, "x\ty\na,b\t\"c\td\"\n");
    assert!(
        run(&folder, &["query", TESTDATA, "COPY (SELECT 1) TO 'a.csv'", "--output", "./a.csv"]).2.contains("both COPY")
    );
    for output in ["s3:/b/x", " s3://b/x", "~/x", "-"] {
        let log = run(&folder, &["import", "a.csv", "--table", "t", "--output", output]).2;
        assert!(["URL", "shell", "./-"].iter().any(|cause| log.contains(cause)), "{log}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    let written = |name: &str| {
        assert_eq!(query(&["--output", name]).0, 0);
        fs::read(folder.path().join(name)).unwrap()
    };
    let (csv, mut unzipped) = (b"x,y\n\"a,b\",c\td\n", Vec::new());
    assert_eq!(written("[?*] #%20.tsv"), b"x\ty\na,b\t\"c\td\"\n");
    assert_eq!(zstd::decode_all(&*written("a.csv.zst")).unwrap(), csv);
    flate2::read::GzDecoder::new(&*written("a.csv.gz")).read_to_end(&mut unzipped).unwrap();
    assert_eq!(unzipped, csv);
}

#[test]
fn an_insert_into_a_folder_of_files_is_read_back_and_has_no_dry_run() {
    let folder = TempDir::new().unwrap();
    let query = |sql: &str, flag: &str| run(&folder, &["query", TESTDATA, sql, "--format=csv", flag]);
    let script = "COPY (SELECT 1 AS a) TO 'plain/a.csv'; COPY (SELECT 1 AS a) TO 'packed/a.csv.gz';
        CREATE EXTERNAL TABLE e STORED AS CSV LOCATION 'packed/' OPTIONS ('format.compression' 'gzip');
        INSERT INTO e VALUES (2); SELECT SUM(a) AS total FROM e";
    assert!(query(script, "--timing").1.ends_with("total\n3\n"));
    assert!(query("INSERT INTO 'plain/' VALUES (2)", "--dry-run").2.contains("Pinot tables"));
    assert_eq!(fs::read_dir(folder.path().join("plain")).unwrap().count(), 1);
}

#[test]
fn an_error_escapes_control_characters_and_a_pipe_gets_them() {
    let folder = TempDir::new().unwrap();
    let log = run(&folder, &["query", TESTDATA, "SELECT CAST('\x1b]0;\u{9b}' AS INT)"]).2;
    assert!(log.contains("\\u{1b}]0;\\u{9b}") && !log.contains('\x1b'), "{log}");
    assert_eq!(run(&folder, &["query", TESTDATA, "SELECT '\x1b' AS a", "--format", "csv"]).1, "a\n\x1b\n");
}

#[cfg(unix)]
mod stopped {
    use std::collections::BTreeSet;
    use std::io::{BufRead, BufReader, Write};
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::process::ExitStatusExt;
    use std::path::Path;
    use std::process::{Child, Command, Stdio};
    use std::sync::mpsc;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::command;

    const ENDLESS: &str = "SELECT value FROM range(1000000000000) WHERE value % 10000 = 0";

    fn entries(folder: &Path) -> usize {
        fs::read_dir(folder).unwrap().count()
    }

    /// Starts a query that has `folder` as its temporary folder too, and waits until that has `count` entries.
    fn start(folder: &TempDir, arguments: &[&str], count: usize) -> Child {
        let mut command = command(folder, &[&["query", TESTDATA], arguments].concat());
        let (child, started) =
            (command.env("TMPDIR", folder.path()).stderr(Stdio::piped()).spawn().unwrap(), Instant::now());
        // A folder is locked once it has more than its lock.
        let in_use = || {
            let folders = fs::read_dir(folder).unwrap().filter_map(|entry| fs::read_dir(entry.ok()?.path()).ok());
            folders.map(Iterator::count).filter(|count| *count > 1).count()
        };
        while in_use() < count && started.elapsed() < Duration::from_secs(60) {
            std::thread::sleep(Duration::from_millis(10));
        }
        child
    }

    /// Gives its standard error.
    fn terminate(child: Child) -> String {
        assert!(Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap().success());
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(15));
        String::from_utf8(output.stderr).unwrap()
    }

    #[test]
    fn a_signal_removes_temporary_files_and_ends_the_process() {
        let copy = format!("COPY ({ENDLESS}) TO 'new/rows.csv'");
        for arguments in [&[ENDLESS, "--output", "rows.csv"][..], &[&copy], &[ENDLESS, "--memory-limit", "1G"]] {
            let folder = TempDir::new().unwrap();
            let is_copy = arguments.len() == 1;
            // A `COPY` makes its file only once it has many rows.
            let mut child = start(&folder, arguments, usize::from(!is_copy));
            while entries(folder.path()) == 0 && child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_millis(10));
            }
            terminate(child);
            assert_eq!(entries(folder.path()), 0);
        }
    }

    /// Reads a whole HTTP request, and gives its first line.
    fn read_call(stream: &TcpStream) -> String {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let _ = reader.read_exact(&mut vec![0; length.unwrap_or(0)]);
        head.into_iter().next().unwrap_or_default()
    }

    #[test]
    fn a_signal_takes_the_files_of_a_copy_out_of_a_store_again() {
        let (folder, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (url, (sender, calls)) = (format!("http://{}/out/", listener.local_addr().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let call = read_call(&stream);
                let status =
                    if call.starts_with("PUT") || call.starts_with("DELETE") { "200 OK" } else { "404 Not Found" };
                let _ = sender.send(call);
                std::thread::sleep(Duration::from_millis(10));
                let headers = "ETag: \"1\"\r\nContent-Length: 0\r\nConnection: close";
                let _ = write!(&stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n");
            }
        });
        let copy =
            format!("COPY (SELECT value AS k, 'row' AS v FROM range(900)) TO '{url}' STORED AS CSV PARTITIONED BY (k)");
        let child = start(&folder, &[&copy], 0);
        let mut early = Vec::new();
        while !early.last().is_some_and(|call: &String| call.starts_with("PUT /out/k")) {
            early.push(calls.recv_timeout(Duration::from_secs(60)).unwrap());
        }
        assert_eq!(terminate(child), format!("notice: the write to {url} has ended: cancelled\n"));
        let calls: Vec<String> = calls.try_iter().chain(early).collect();
        let paths = |method| calls.iter().filter_map(|call| call.strip_prefix(method)).collect::<BTreeSet<_>>();
        assert!(paths("PUT").is_subset(&paths("DELETE")), "{calls:?}");
        assert_eq!(entries(folder.path()), 0);
    }

    #[test]
    fn the_next_run_removes_what_a_kill_left_and_spares_a_live_run() {
        let folder = TempDir::new().unwrap();
        let mut first = start(&folder, &[ENDLESS, "--output", "a.csv"], 1);
        let next = || run(&folder, &["query", TESTDATA, "COPY (SELECT 1) TO 'b.csv'"]).0;
        let while_live = (next(), entries(folder.path()));
        first.kill().unwrap();
        first.wait().unwrap();
        assert_eq!(while_live, (0, 2));
        assert_eq!((next(), entries(folder.path())), (0, 1));
    }

    /// A limit on the size of files fails a write as a full disk does.
    #[test]
    fn a_failed_write_gives_its_cause_and_the_path() {
        let folder = TempDir::new().unwrap();
        let failure = |arguments: &[&str]| {
            let mut limited = Command::new("sh");
            limited.args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh"]);
            limited.args([env!("CARGO_BIN_EXE_datafusion-pinot"), "query", TESTDATA]).args(arguments);
            String::from_utf8(limited.current_dir(&folder).env("TMPDIR", folder.path()).output().unwrap().stderr)
                .unwrap()
        };
        let select = "SELECT * FROM baseballStats LIMIT 20000";
        for name in ["out.csv", "out.json.gz", "out.parquet"] {
            let copy = format!("COPY ({select}) TO '{name}'");
            for arguments in [&[select, "--output", name][..], &[&copy]] {
                let log = failure(arguments);
                assert!(log.starts_with(&format!("error: {name}: File too large")), "{log}");
                assert_eq!(entries(folder.path()), 0);
            }
        }
        let sort = "SELECT playerName, hits * value AS n FROM baseballStats, range(12) ORDER BY n";
        let log = failure(&[sort, "--memory-limit", "48M"]);
        assert!(log.contains("File too large") && log.contains(folder.path().to_str().unwrap()), "{log}");
        assert_eq!(entries(folder.path()), 0);
    }
}
