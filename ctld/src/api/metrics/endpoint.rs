//! `GET /metrics`. Anyone who can reach the port may call, so it has a thread of its own, and a
//! bound on each thing that callers could use up: sockets, memory, time and the owner's attention.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use crane_model::api::ApiError;
use crane_model::node::Address;
use crane_tls::ACCEPT_PAUSE;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Metrics;
use crate::runtime::Handle;

const MOST_CONNECTIONS: usize = 64;
const LARGEST_REQUEST: usize = 16 << 10;
/// For the whole of a connection, which carries one request.
const PATIENCE: Duration = Duration::from_secs(30);
/// The owner makes a page no more often than this.
const PACE: Duration = Duration::from_millis(250);

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns once the port is open.
pub(crate) fn serve(address: &Address, owner: Handle, metrics: Metrics) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime
        .block_on(TcpListener::bind(address.target()))
        .with_context(|| format!("MetricsAddress: cannot listen at {address}"))?;
    let pages = Arc::new(Pages { owner, metrics, last: Mutex::default() });
    let thread = std::thread::Builder::new().name("metrics".to_owned());
    thread.spawn(move || runtime.block_on(accept(listener, pages)))?;
    Ok(())
}

async fn accept(listener: TcpListener, pages: Arc<Pages>) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest gives way, so that idle callers cannot keep a scraper out.
        if open.len() == MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            oldest.await.ok();
        }
        open.push_back(tokio::spawn(converse(socket, pages.clone())));
    }
}

async fn converse(socket: TcpStream, pages: Arc<Pages>) {
    let service = service_fn(|request| answer(request, &pages));
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(LARGEST_REQUEST);
    // A failure is the caller's to see. Logging it would let anyone fill the log.
    timeout(PATIENCE, http.serve_connection(TokioIo::new(socket), service)).await.ok();
}

async fn answer(
    request: hyper::Request<Incoming>,
    pages: &Pages,
) -> Result<Response<String>, Infallible> {
    let (status, body) = match (request.uri().path(), request.method()) {
        ("/metrics", &Method::GET | &Method::HEAD) => match pages.fresh().await {
            Ok(page) => (StatusCode::OK, page),
            Err(refusal) => (StatusCode::SERVICE_UNAVAILABLE, format!("{refusal}\n")),
        },
        ("/metrics", _) => (StatusCode::METHOD_NOT_ALLOWED, "try GET\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "try /metrics\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let kind = if status.is_success() { OPENMETRICS } else { "text/plain; charset=utf-8" };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    Ok(response)
}

struct Pages {
    owner: Handle,
    metrics: Metrics,
    last: Mutex<Last>,
}

#[derive(Default)]
struct Last {
    asked: Option<Instant>,
    /// `None` if the caller who asked for it has not stayed for the answer.
    page: Option<String>,
}

impl Pages {
    /// A page that is no older than this call. Callers that come together share one.
    async fn fresh(&self) -> Result<String, ApiError> {
        let called = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Last { asked: Some(asked), page: Some(page) } if *asked >= called => {
                return Ok(page.clone());
            }
            Last { asked: Some(asked), .. } => sleep_until(*asked + PACE).await,
            Last { asked: None, .. } => {}
        }
        *last = Last { asked: Some(Instant::now()), page: None };
        let report = self.owner.read(|cluster| cluster.report(jiff::Timestamp::now())).await;
        let page = self.metrics.page(&report);
        Ok(last.page.insert(page).clone())
    }
}
