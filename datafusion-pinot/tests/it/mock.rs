//! A small HTTP server on loopback that records what it is asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    /// Lower-cased.
    pub headers: String,
    pub body: String,
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    pub bytes: Vec<u8>,
}

pub enum Reply {
    Body(u16, Vec<u8>),
    /// Announces the whole body, and sends half.
    Cut(Vec<u8>),
    Redirect(String),
    /// Closes the connection.
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    Nothing,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (answer, requests) = (Arc::clone(&answer), Arc::clone(&requests));
                std::thread::spawn(move || serve(stream, &*answer, &requests));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(
    mut stream: TcpStream,
    answer: &dyn Fn(&Request) -> Reply,
    requests: &Mutex<Vec<Request>>,
) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream.try_clone()?), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let (headers, mut bytes) = (head.to_lowercase(), Vec::new());
    let length = headers
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
        .map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_end(&mut bytes)?;
    let body = String::from_utf8_lossy(&bytes).into_owned();
    let request = Request { path: head.split(' ').nth(1).unwrap_or_default().to_owned(), headers, body, bytes };
    requests.lock().unwrap().push(request.clone());
    let (status, extra, body, sent) = match answer(&request) {
        Reply::Body(status, body) => (status, String::new(), body, usize::MAX),
        Reply::Cut(body) => (200, String::new(), body.clone(), body.len() / 2),
        Reply::Nothing => return Ok(()),
        Reply::Redirect(to) => (307, format!("location: {to}\r\n"), Vec::new(), 0),
    };
    write!(stream, "HTTP/1.1 {status} X\r\n{extra}content-length: {}\r\nconnection: close\r\n\r\n", body.len())?;
    stream.write_all(&body[..if head.starts_with("HEAD") { 0 } else { sent.min(body.len()) }])
}
