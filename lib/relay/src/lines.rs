//! Each user's own connection to the controller. On a shared one, a user who stopped reading could
//! close its window on the others, and one who broke off many calls could have it hung up.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crane_model::bounds::IN_TRANSIT;
use crane_protos::endpoint;
use crane_quota::RpcLimiter;
use crane_tls::ControllerEndpoint;
use hyper_util::rt::TokioIo;
use tonic::transport::Channel;
use tower::service_fn;

type FindWay = Arc<dyn Fn() -> io::Result<ControllerEndpoint> + Send + Sync>;

/// Far larger than a call's, so that a user's stopped command does not hold up their others.
const CONNECTION_WINDOW: u32 = IN_TRANSIT.most as u32;
const CALL_WINDOW: u32 = 256 << 10;
/// While calls wait, a controller that hangs is given up after twice this, since another may lead.
const PING: Duration = Duration::from_secs(5);
/// How long an unused one is kept at least, so that a loop of commands makes one handshake.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Lines {
    way: FindWay,
    by_user: Arc<Mutex<HashMap<u32, Line>>>,
}

struct Line {
    channel: Channel,
    quota: RpcLimiter,
    used: Instant,
}

impl Lines {
    pub(crate) fn new(way: FindWay) -> Self {
        Self { way, by_user: Arc::default() }
    }

    /// It is dialled by its first call, and again after it breaks.
    pub(crate) fn of(&self, uid: u32, quota: RpcLimiter) -> Channel {
        let (mut lines, used) =
            (self.by_user.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        lines.retain(|_, line| used - line.used < LINGER || line.quota.has_calls());
        let line = lines.entry(uid).or_insert_with(|| Line { channel: self.dial(), quota, used });
        line.used = used;
        line.channel.clone()
    }

    fn dial(&self) -> Channel {
        let way = self.way.clone();
        let dial = service_fn(move |_| {
            let way = way();
            async move { way?.dial().await.map(TokioIo::new) }
        });
        endpoint()
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_stream_window_size(CALL_WINDOW)
            .connect_with_connector_lazy(dial)
    }
}
