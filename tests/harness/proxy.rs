//! Makes a cluster's controller look like another version, by changing the calls that pass through.

use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use crane_protos::{endpoint, socket};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::transport::{Channel, Server};
use tonic_prost::ProstCodec;
use tower::{ServiceExt, service_fn};

use super::Cluster;

/// Takes the place of the controller's socket until it is dropped.
pub struct Proxy {
    socket: PathBuf,
    real_socket: PathBuf,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// One call that has reached a [`Proxy`].
pub struct ProxiedCall {
    request: http::Request<Body>,
    controller: Channel,
}

pub type ProxyResponse = http::Response<Body>;

impl Proxy {
    pub fn start<F>(cluster: &Cluster, answer: fn(ProxiedCall) -> F) -> Self
    where
        F: Future<Output = ProxyResponse> + Send + 'static,
    {
        let socket = cluster.dir().join("run/cranectld.sock");
        let real_socket = socket.with_extension("real");
        fs::hard_link(&socket, &real_socket).unwrap();

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (calls, controller) = {
            let (_context, path) = (runtime.enter(), real_socket.clone());
            let connect = service_fn(move |_| {
                let path = path.clone();
                async move { socket::connect(&path).await.map(TokioIo::new) }
            });
            (socket::serve_all(&socket).unwrap(), endpoint().connect_with_connector_lazy(connect))
        };
        let service = service_fn(move |request| {
            let response = answer(ProxiedCall { request, controller: controller.clone() });
            async { Ok::<_, Infallible>(response.await) }
        });
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            runtime.spawn(Server::builder().serve_with_incoming(service, calls));
            runtime.block_on(stopped).ok();
        });
        Self { socket, real_socket, stop: Some((stop, thread)) }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        fs::rename(&self.real_socket, &self.socket).unwrap();
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            thread.join().unwrap();
        }
    }
}

impl ProxiedCall {
    /// The name of the RPC.
    pub fn method(&self) -> &str {
        self.request.uri().path().rsplit('/').next().unwrap()
    }

    pub async fn forward(self) -> ProxyResponse {
        self.controller.oneshot(self.request).await.unwrap()
    }

    /// Answers as a controller that lacks the RPC.
    pub fn unimplemented(self) -> ProxyResponse {
        Status::unimplemented("").into_http()
    }

    /// Forwards the call, changing its request and each of its replies.
    pub async fn edit<Request, Reply>(
        self,
        edit_request: fn(&mut Request),
        edit_reply: fn(&mut Reply),
    ) -> ProxyResponse
    where
        Request: prost::Message + Default + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let Self { request, controller } = self;
        let path = request.uri().path_and_query().unwrap().clone();
        let service = service_fn(move |request: tonic::Request<Request>| {
            let (mut client, path) = (tonic::client::Grpc::new(controller.clone()), path.clone());
            let mut message = request.into_inner();
            edit_request(&mut message);
            async move {
                client.ready().await.unwrap();
                let codec = ProstCodec::<Request, Reply>::default();
                let replies = client.server_streaming(tonic::Request::new(message), path, codec);
                let replies = replies.await?.into_inner().map(move |mut reply| {
                    reply.iter_mut().for_each(edit_reply);
                    reply
                });
                Ok::<_, Status>(tonic::Response::new(replies))
            }
        });
        let mut server = tonic::server::Grpc::new(ProstCodec::<Reply, Request>::default());
        server.server_streaming(service, request).await
    }
}
