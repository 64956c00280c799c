//! Object stores. The S3 tests need a server on loopback, which `tools/with-s3` provides.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_pinot::{PinotCatalog, PinotCatalogBuilder};
use serde_json::json;
use tempfile::TempDir;

use crate::configs::assert_brokers_answers;
use crate::mock::{Reply, Server};
use crate::support::{assert_mentions, copy_folder, error, rows, session, state, value};

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through tools/with-s3"))
}

/// Makes a bucket of the state's deep store, under a prefix.
fn upload(state: &TempDir, bucket: &str) -> PathBuf {
    let folder = Path::new(&setting("TEST_S3_ROOT")).join(bucket).join("deep store");
    copy_folder(&state.path().join("deepstore"), &folder);
    folder
}

/// An explicit endpoint and static keys keep any credential chain from looking elsewhere.
fn s3(state: &TempDir, bucket: &str, endpoint: &str) -> PinotCatalogBuilder {
    let absent = state.path().join("absent").display().to_string();
    [
        ("AWS_ENDPOINT", endpoint),
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", "test-id"),
        ("AWS_SECRET_ACCESS_KEY", "test-secret"),
        ("AWS_CONFIG_FILE", &absent),
        ("AWS_SHARED_CREDENTIALS_FILE", &absent),
    ]
    .into_iter()
    .fold(PinotCatalog::builder(), |builder, (name, value)| builder.with_storage_option(name, value))
    .filesystem(format!("s3://{bucket}/deep store"))
    .with_cache_dir(state.path().join(".cache"))
}

/// Relays to the S3 server, counts the archives that it sends, and cuts the first `cuts` of them short.
fn relay(cuts: usize) -> (String, Arc<AtomicUsize>) {
    let (listener, archives) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (url, counter) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&archives));
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(setting("TEST_S3_ENDPOINT").trim_start_matches("http://")).unwrap();
            let (mut from, mut to, counter) =
                (client.try_clone().unwrap(), server.try_clone().unwrap(), Arc::clone(&counter));
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = server.read(&mut buffer) {
                    let gzip = memchr::memmem::find(&buffer[..count], b"\x1F\x8B\x08");
                    let cut = gzip
                        .filter(|_| counter.fetch_add(1, Ordering::Relaxed) < cuts)
                        .map(|start| count.min(start + 100));
                    if client.write_all(&buffer[..cut.unwrap_or(count)]).is_err() || cut.is_some() {
                        break;
                    }
                }
                client.shutdown(Shutdown::Both)
            });
        }
    });
    (url, archives)
}

#[tokio::test]
#[ignore = "needs tools/with-s3"]
async fn s3_gives_the_brokers_answers_through_paged_listings_and_cut_connections() {
    for name in ["hybrid", "upsert-partial"] {
        let state = state(name);
        let table = fs::read_dir(upload(&state, name))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .find(|path| !path.ends_with("localhost_9000"))
            .unwrap();
        // A page holds 1,000 keys, and these sort before the segments.
        (0..1100).for_each(|number| fs::write(table.join(format!("a{number}.metadata.tar.gz")), "x").unwrap());
        let (endpoint, archives) = relay(3);
        let configs = ["schema.json", "table-offline.json", "table-realtime.json"].map(|file| state.path().join(file));
        let catalog = configs
            .into_iter()
            .filter(|file| file.exists())
            .fold(s3(&state, name, &endpoint), PinotCatalogBuilder::with_config);
        assert_brokers_answers(&state, catalog, name).await;
        assert!(archives.load(Ordering::Relaxed) > 3);
    }
}

#[tokio::test]
#[ignore = "needs tools/with-s3"]
async fn s3_prunes_from_remembered_metadata_and_notices_a_new_version() {
    let state = state("offline");
    let (table, (endpoint, archives)) = (upload(&state, "pruning").join("orders"), relay(0));
    let catalog = s3(&state, "pruning", &endpoint).with_cache_size(1);
    assert_eq!(value(&session(catalog.clone(), true), "SELECT COUNT(*) FROM orders").await, json!(160));
    assert_eq!(archives.swap(0, Ordering::Relaxed), 3);
    rows(&session(catalog.clone(), true), "SELECT id FROM orders WHERE ts < 1704100000000").await.unwrap();
    assert_eq!(archives.load(Ordering::Relaxed), 1, "only the segment that may match is fetched again");

    fs::write(table.join("orders_1"), "no longer an archive").unwrap();
    assert_mentions(
        &error(&session(catalog, true), "SELECT COUNT(*) FROM orders").await,
        &["s3://pruning/deep store/orders/orders_1", "not a gzip"],
    );
}

#[test]
#[ignore = "needs tools/with-s3"]
fn s3_takes_keys_from_a_profile_and_never_shows_them() {
    let state = state("offline");
    upload(&state, "profiles");
    let (credentials, endpoint) = (state.path().join("credentials"), setting("TEST_S3_ENDPOINT"));
    let profiles = "[good]\naws_access_key_id = test-id\naws_secret_access_key = test-secret\n[bad]\naws_access_key_id = test-id\naws_secret_access_key = wrong-secret\n";
    fs::write(&credentials, profiles).unwrap();
    let open = |profile: &str| {
        let builder =
            PinotCatalog::builder().filesystem("s3://profiles/deep store/").with_cache_dir(state.path().join(".cache"));
        let options = [
            ("AWS_ENDPOINT", endpoint.as_str()),
            ("AWS_PROFILE", profile),
            ("AWS_SHARED_CREDENTIALS_FILE", credentials.to_str().unwrap()),
        ];
        options
            .into_iter()
            .fold(builder, |builder, (name, value)| builder.with_storage_option(name, value))
            .build()?
            .table("orders")
    };
    assert_eq!(open("good").unwrap().num_rows(), 160);
    assert!(!open("bad").unwrap_err().to_string().contains("wrong-secret"));
    assert_mentions(&open("absent").unwrap_err().to_string(), &["no AWS profile \"absent\""]);
}

#[tokio::test]
async fn one_archive_opens_from_a_plain_web_server() {
    let state = state("offline");
    let archive = fs::read(state.path().join("deepstore/orders/orders_0")).unwrap();
    let server = Server::start(move |request| {
        if request.headers.starts_with("propfind") {
            Reply::Body(405, Vec::new())
        } else {
            Reply::Body(200, archive.clone())
        }
    });
    let catalog = |url: String| PinotCatalog::builder().filesystem(url).with_cache_dir(state.path().join(".cache"));
    assert_eq!(
        rows(&session(catalog(format!("{}/files/a.tar.gz", server.url)), true), "SELECT id FROM orders")
            .await
            .unwrap()
            .len(),
        50
    );
    let refusal = catalog(format!("{}/a.tar.gz?signature=secret", server.url)).build().unwrap_err().to_string();
    assert!(refusal.contains("cannot hold credentials") && !refusal.contains("secret"));
}

#[test]
fn a_404_on_a_listing_is_not_an_empty_table() {
    let folder = |path: &str| {
        format!(
            "<response><href>{path}</href><propstat><prop><getlastmodified>Mon, 01 Jan 2024 00:00:00 GMT\
             </getlastmodified><resourcetype><collection/></resourcetype></prop><status>HTTP/1.1 200 OK</status>\
             </propstat></response>"
        )
    };
    let server = Server::start(move |request| {
        let folders = match request.path.trim_end_matches('/') {
            "" => folder("/") + &folder("/gone_OFFLINE/") + &folder("/empty_OFFLINE/"),
            "/empty_OFFLINE" => folder("/empty_OFFLINE/"),
            _ => return Reply::Body(404, Vec::new()),
        };
        Reply::Body(207, format!("<multistatus>{folders}</multistatus>").into())
    });
    let catalog = PinotCatalog::new(format!("{}/", server.url)).unwrap();
    assert_mentions(&catalog.table("gone").unwrap_err().to_string(), &["gone_OFFLINE", "404"]);
    assert_eq!(catalog.table("empty").unwrap().num_rows(), 0);
}
