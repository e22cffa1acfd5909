//! A web server for one page, whose clients can cost the run only a bounded amount.
//!
//! It has one thread and a limited number of connections. However many clients ask, the plugins are
//! asked for a report only so often.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tracing::debug;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Past this, a new connection takes the place of the oldest. So idle clients can't shut Prometheus
/// out, nor use up the descriptors that the app's processes need.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const MAX_HEADERS: usize = 100;
/// How long a client has to send its request and read the answer.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);
/// How long to wait before accepting again, after a failure such as running out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// In the long run the page is made at most this often, and other clients get the latest again.
const RENDER_PERIOD: Duration = Duration::from_millis(500);
/// This many scrapes in quick succession each get a new page all the same.
const RENDER_BURST: u32 = 20;

pub(super) struct Page {
    render: Box<dyn FnMut() -> String + Send>,
    text: Arc<str>,
    /// When the renders so far would have been done, at one in each period.
    paid_off: Instant,
}

impl Page {
    pub fn new(render: impl FnMut() -> String + Send + 'static) -> Page {
        Page {
            render: Box::new(render),
            text: Arc::default(),
            paid_off: Instant::now(),
        }
    }

    /// This blocks the server's thread, but every other client waits for the same text.
    fn text(&mut self) -> Arc<str> {
        let began = Instant::now();
        if self.paid_off < began + RENDER_PERIOD * RENDER_BURST {
            self.text = (self.render)().into();
            self.paid_off = self.paid_off.max(began) + began.elapsed() + RENDER_PERIOD;
        }
        self.text.clone()
    }
}

/// Never returns.
pub(super) async fn serve(listener: TcpListener, page: Page) {
    let page = Arc::new(Mutex::new(page));
    let mut clients: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(cause) => {
                debug!(%cause, "cannot accept a client of the metrics");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        clients.retain(|task| !task.is_finished());
        if clients.len() >= MAX_CONNECTIONS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        clients.push_back(tokio::spawn(serve_client(client, page.clone())));
        // The clients get their turn, or a flood would push one out before its request is read.
        tokio::task::yield_now().await;
    }
}

async fn serve_client(client: TcpStream, page: Arc<Mutex<Page>>) {
    let result = tokio::time::timeout(CLIENT_PATIENCE, answer(client, &page)).await;
    debug!(?result, "served a client of the metrics");
}

struct Request {
    is_for_metrics: bool,
    wants_body: bool,
    /// The N of HTTP/1.N.
    minor_version: u8,
}

async fn answer(mut client: TcpStream, page: &Mutex<Page>) -> io::Result<()> {
    let request = read_request(&mut client).await?;
    let (status, content_type, body) = if request.is_for_metrics {
        let text = page.lock().expect("no holder panics").text();
        ("200 OK", CONTENT_TYPE, text)
    } else {
        (
            "404 Not Found",
            "text/plain",
            "cuhost serves /metrics\n".into(),
        )
    };
    let head = format!(
        "HTTP/1.{} {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n",
        request.minor_version,
        body.len()
    );
    client.write_all(head.as_bytes()).await?;
    if request.wants_body {
        client.write_all(body.as_bytes()).await?;
    }
    client.shutdown().await
}

async fn read_request(client: &mut TcpStream) -> io::Result<Request> {
    let mut client = client.take(MAX_REQUEST_BYTES);
    let mut bytes = Vec::new();
    loop {
        let count = client.read_buf(&mut bytes).await?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(request) = parse(&bytes)? {
            return Ok(request);
        }
    }
}

/// Gives `None` until the request's head is whole.
fn parse(bytes: &[u8]) -> io::Result<Option<Request>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let status = request.parse(bytes).map_err(io::Error::other)?;
    if status.is_partial() {
        return Ok(None);
    }
    let path = request.path.and_then(|target| target.split('?').next());
    Ok(Some(Request {
        is_for_metrics: path == Some("/metrics"),
        wants_body: request.method != Some("HEAD"),
        minor_version: request.version.unwrap_or(1),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_scrapes_gets_few_renders() {
        let mut renders = 0;
        let mut page = Page::new(move || {
            renders += 1;
            renders.to_string()
        });
        let began = Instant::now();
        let texts = Vec::from_iter((0..10_000).map(|_| page.text()));
        let periods = began.elapsed().div_duration_f64(RENDER_PERIOD) as u32;
        let renders: u32 = texts[9_999].parse().unwrap();
        assert!((RENDER_BURST..=RENDER_BURST + periods + 1).contains(&renders));
    }
}
