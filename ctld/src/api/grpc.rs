//! The gRPC transport. It identifies the peer, decodes the request, calls the service and encodes the
//! reply. It makes no decisions of its own.

mod admission;
mod peer;
mod port;
mod rpcs;
mod server;

pub(crate) use self::server::{check_can_serve, load_authority, serve};
