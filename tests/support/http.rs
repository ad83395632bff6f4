//! The HTTP server under each stand-in.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Call {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub query: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// `None` accepts the call and never answers.
pub trait Handler: Fn(Call) -> Option<Vec<u8>> + Send + Sync + 'static {}
impl<T: Fn(Call) -> Option<Vec<u8>> + Send + Sync + 'static> Handler for T {}

impl Call {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// Returns its URL.
pub fn on_loopback(handler: impl Handler) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    accept(
        move || {
            listener.accept().and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)).ok()
        },
        handler,
    );
    url
}

pub fn on_socket(path: &Path, handler: impl Handler) {
    let listener = UnixListener::bind(path).unwrap();
    accept(move || listener.accept().ok().map(|(stream, _)| stream), handler);
}

fn accept<S: Read + Write + Send + 'static>(
    next: impl Fn() -> Option<S> + Send + 'static,
    handler: impl Handler,
) {
    let handler = Arc::new(handler);
    std::thread::spawn(move || {
        for stream in std::iter::repeat_with(next).flatten() {
            let handler = handler.clone();
            // Clients are killed on purpose, so a broken connection is no error.
            std::thread::spawn(move || serve(BufReader::new(stream), &*handler).ok());
        }
    });
}

fn serve(mut stream: BufReader<impl Read + Write>, handler: &impl Handler) -> std::io::Result<()> {
    loop {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if stream.read_until(b'\n', &mut head)? == 0 {
                return Ok(());
            }
        }
        let (at, mut headers) = (Instant::now(), [httparse::EMPTY_HEADER; 64]);
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&head).unwrap();
        let header = |header: &httparse::Header| {
            (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into_owned())
        };
        let headers: BTreeMap<_, _> = request.headers.iter().map(header).collect();
        let mut body = String::new();
        (&mut stream)
            .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
            .read_to_string(&mut body)?;
        while headers.contains_key("transfer-encoding") {
            let mut size = String::new();
            stream.read_line(&mut size)?;
            let mut chunk =
                vec![0; usize::from_str_radix(size.trim(), 16).map_err(std::io::Error::other)? + 2];
            stream.read_exact(&mut chunk)?;
            body += &String::from_utf8_lossy(&chunk[..chunk.len() - 2]);
            if chunk.len() == 2 {
                break;
            }
        }
        let (path, query) =
            request.path.unwrap().split_once('?').unwrap_or((request.path.unwrap(), ""));
        match handler(Call {
            at,
            method: request.method.unwrap().into(),
            path: path.into(),
            query: query.into(),
            headers,
            body,
        }) {
            Some(response) => stream.get_mut().write_all(&response)?,
            None => return stream.read_to_end(&mut Vec::new()).map(drop),
        }
    }
}

pub fn respond(status: u16, kind: &str, headers: &[(String, String)], body: &[u8]) -> Vec<u8> {
    let extra: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n{extra}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

/// Sends a request to the listener's usual port. `None` while nothing listens there.
pub fn open(line: &str, headers: &[(&str, &str)], body: &str) -> Option<std::net::TcpStream> {
    let mut stream = std::net::TcpStream::connect("127.0.0.1:8787").ok()?;
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let request =
        format!("{line} HTTP/1.0\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len());
    // It may refuse before it has read all of it.
    stream.write_all(request.as_bytes()).ok();
    Some(stream)
}

/// The status and the body of the answer.
pub fn ask(line: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let mut answer = String::new();
    super::wait_for("the listener", || open(line, headers, body)).read_to_string(&mut answer).ok();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}
