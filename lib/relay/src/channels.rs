//! A separate connection to the controller for each user. On a shared connection, a user who
//! stopped reading could use up the flow-control window, and a user who cancelled many calls could
//! make the controller close it.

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

type FindController = Arc<dyn Fn() -> io::Result<ControllerEndpoint> + Send + Sync>;

/// Much larger than one call's window, so that a user's stopped command does not block their other
/// commands.
const CONNECTION_WINDOW: u32 = IN_TRANSIT.most as u32;
const CALL_WINDOW: u32 = 256 << 10;
/// While calls are open, an unresponsive controller is dropped after twice this time, because a
/// standby may have taken over.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// The minimum time for which an idle connection is kept, so that a loop of commands needs one
/// handshake.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct UserChannels {
    find_controller: FindController,
    by_user: Arc<Mutex<HashMap<u32, UserChannel>>>,
}

struct UserChannel {
    channel: Channel,
    limiter: RpcLimiter,
    used: Instant,
}

impl UserChannels {
    pub(crate) fn new(find_controller: FindController) -> Self {
        Self { find_controller, by_user: Arc::default() }
    }

    /// The user's channel. It connects on its first call, and reconnects after a failure.
    pub(crate) fn of(&self, uid: u32, limiter: RpcLimiter) -> Channel {
        let (mut channels, used) =
            (self.by_user.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        channels.retain(|_, entry| used - entry.used < IDLE_TIMEOUT || entry.limiter.has_calls());
        let entry = channels.entry(uid).or_insert_with(|| UserChannel {
            channel: self.dial(),
            limiter,
            used,
        });
        entry.used = used;
        entry.channel.clone()
    }

    fn dial(&self) -> Channel {
        let find_controller = self.find_controller.clone();
        let dial = service_fn(move |_| {
            let controller = find_controller();
            async move { controller?.dial().await.map(TokioIo::new) }
        });
        endpoint()
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_stream_window_size(CALL_WINDOW)
            .connect_with_connector_lazy(dial)
    }
}
