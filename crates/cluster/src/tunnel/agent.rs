//! The agent's end of a tunnel.

use std::{convert::Infallible, sync::Arc};

use http::{Method, Request, Response, StatusCode, header};
use hyper::{
    body::Incoming,
    client,
    server::conn::{http1, http2},
    service::service_fn,
    upgrade::{self, Upgraded},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::Body;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tower::BoxError;

use super::{
    Answer, CONNECTION_WINDOW, HUB_NAME, KeyPair, MAX_STREAMS, PING, PROTOCOL, REPLICA, REPLICAS, STREAM_WINDOW,
    forward,
};
use crate::connection::{Client, DEADLINE, Error, with_deadline};

/// The most replicas that a hub may claim to have.
const MAX_REPLICAS: usize = 16;

const MAX_REFUSAL: usize = 64 << 10;

/// Connects to a hub as one of its members.
pub struct Dialer {
    /// The hub, as `host:port`.
    address: String,
    /// The member's AttachedCluster, as `namespace/name`.
    cluster: String,
    tls: TlsConnector,
    /// The token for the first connection, which makes the hub accept this agent's key.
    token: Option<String>,
}

/// A connection to one replica of the hub.
pub struct Link {
    pub replica: String,
    io: Upgraded,
}

impl Dialer {
    pub fn new(
        address: &str,
        hub_certificate: &str,
        cluster: &str,
        key: &KeyPair,
        token: Option<String>,
    ) -> Result<Dialer, Error> {
        let tls = Arc::new(key.agent(hub_certificate)?).into();
        Ok(Dialer { address: address.into(), cluster: cluster.into(), tls, token })
    }

    /// Returns how many replicas the hub has, and a link unless the replica that answered is among those `connected`.
    pub async fn dial(&self, connected: &[String]) -> Result<(usize, Option<Link>), Error> {
        let dial = async {
            let answer = self.ask(connected).await.map_err(|error| Error::transport(&*error))?;
            let field = |name| answer.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            let (replica, replicas) = (field(REPLICA).to_owned(), field(REPLICAS).parse().unwrap_or(1));
            let link = match answer.status() {
                StatusCode::SWITCHING_PROTOCOLS => {
                    Some(Link { replica, io: upgrade::on(answer).await.map_err(|error| Error::transport(&error))? })
                }
                StatusCode::NO_CONTENT => None,
                _ => {
                    let (code, body) = Client::read(answer, MAX_REFUSAL).await?;
                    return Err(Error::from_body(code, &body));
                }
            };
            Ok((replicas.clamp(1, MAX_REPLICAS), link))
        };
        with_deadline(DEADLINE, dial).await
    }

    async fn ask(&self, connected: &[String]) -> Result<Response<Incoming>, BoxError> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let socket = self.tls.connect(ServerName::try_from(HUB_NAME)?, socket).await?;
        let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection.with_upgrades());
        let mut request = Request::get(format!("/agents/{}", self.cluster))
            .header(header::HOST, HUB_NAME)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, PROTOCOL);
        for replica in connected {
            request = request.header(REPLICA, replica);
        }
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        Ok(sender.send_request(request.body(Body::empty())?).await?)
    }
}

impl Link {
    /// Passes the hub's requests to `member`, until the connection ends.
    pub async fn serve(self, member: Client) -> Result<(), Error> {
        let answer = move |request: Request<Incoming>| {
            let member = member.clone();
            async move {
                if request.method() != Method::CONNECT {
                    return pass_on(member, request).await;
                }
                tokio::spawn(async move {
                    let inner = service_fn(|request| pass_on(member.clone(), request));
                    http1::Builder::new().serve_connection(upgrade::on(request).await?, inner).with_upgrades().await
                });
                Ok(Response::new(Body::empty()))
            }
        };
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING).keep_alive_timeout(PING);
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        builder.max_concurrent_streams(MAX_STREAMS);
        builder.serve_connection(self.io, service_fn(answer)).await.map_err(|error| Error::transport(&error))
    }
}

async fn pass_on(member: Client, request: Request<Incoming>) -> Result<Answer, Infallible> {
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
    Ok(forward(&member, request, &path).await)
}
