//! Reads who is calling from a gRPC connection: a Unix socket's peer credentials, or a TLS certificate.

use crane_model::api::{ApiError, ErrorCode};
use crane_model::job::User;
use crane_protos::{error_status, forwarded_user};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::{Connected, UdsConnectInfo};
use tonic::{Extensions, Request, Status};

use crate::api::authentication::{Authenticator, Identity, Peer};

/// This must run before the body is read. After that, tonic merges the request's trailers into its
/// headers, and a user behind a relay could forge the header that names the user.
pub(super) fn attach_identity(
    mut request: Request<()>,
    authenticator: &Authenticator,
) -> Result<Request<()>, Status> {
    let peer = peer(&request).ok_or_else(unidentified)?;
    request.extensions_mut().insert(authenticator.identify(peer).map_err(error_status)?);
    Ok(request)
}

/// What [`attach_identity`] put on the request.
pub(super) fn identity(extensions: &Extensions) -> Result<Identity, Status> {
    extensions.get().cloned().ok_or_else(unidentified)
}

fn peer(request: &Request<()>) -> Option<Peer> {
    if let Some(local) = request.extensions().get::<UdsConnectInfo>() {
        let credentials = local.peer_cred?;
        let user = User { uid: credentials.uid(), gid: credentials.gid() };
        return Some(Peer::ControllerHost { user, standby: None });
    }
    let remote = request.extensions().get::<<TlsStream<TcpStream> as Connected>::ConnectInfo>()?;
    let (chain, user) = (remote.peer_certs()?, forwarded_user::read(request.metadata()).ok()?);
    let ip = remote.get_ref().remote_addr()?.ip().to_canonical();
    Some(match crane_tls::is_standby_certificate(chain.first()?) {
        true => Peer::ControllerHost { user: user?, standby: Some(ip) },
        false => Peer::JoinedHost { host: crane_tls::host_of(chain.first()?)?, ip, user },
    })
}

fn unidentified() -> Status {
    error_status(ApiError::new(ErrorCode::PermissionDenied, "cannot tell who is calling"))
}
