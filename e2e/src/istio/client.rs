//! Requests through a real Envoy. Connections are kept open between requests, as most clients do, and nothing is retried.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::body::{Body, Bytes};
use http::HeaderMap;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use super::Envoy;
use super::netns::APPLICATION;
use crate::mesh::Call;
use crate::{net, pki};

pub struct Caller {
    envoy: Arc<Envoy>,
    address: SocketAddr,
    tls: TlsConnector,
    idle: Mutex<Vec<SendRequest<Body>>>,
    http2: tokio::sync::Mutex<Option<h2::client::SendRequest<Bytes>>>,
}

impl Caller {
    pub(super) fn new(envoy: Arc<Envoy>, address: SocketAddr, ca: &str) -> Result<Self> {
        Ok(Self { envoy, address, tls: pki::connector(ca)?, idle: Mutex::default(), http2: Default::default() })
    }

    /// The status and headers of the answer.
    pub async fn send(&self, call: &Call) -> Result<(u16, HeaderMap)> {
        let send = async { if call.is_grpc() { self.send_grpc(call).await } else { self.send_http(call).await } };
        tokio::time::timeout(net::CALL_TIMEOUT, send).await?
    }

    /// A gateway is called from outside, and a sidecar from within its pod.
    async fn connect(&self) -> Result<TcpStream> {
        let stream = if self.envoy.is_gateway {
            TcpStream::connect(self.address).await?
        } else {
            let socket = self.envoy.network.socket(TcpSocket::new_v4)?;
            socket.bind((APPLICATION, 0).into())?;
            socket.connect(self.address).await?
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    async fn send_http(&self, call: &Call) -> Result<(u16, HeaderMap)> {
        let idle = self.idle.lock().pop();
        let open = match idle {
            Some(mut connection) => connection.ready().await.ok().map(|()| connection),
            None => None,
        };
        let mut connection = match open {
            Some(open) => open,
            _ if call.tls => {
                speak_http(self.tls.connect(pki::POD_NAME.try_into()?, self.connect().await?).await?).await?
            }
            _ => speak_http(self.connect().await?).await?,
        };
        let mut request = http::Request::builder().method(&call.method).uri(&call.uri).body(Body::empty())?;
        *request.headers_mut() = call.headers.clone();
        let (head, body) = connection.send_request(request).await?.into_parts();
        axum::body::to_bytes(Body::new(body), usize::MAX).await?;
        if net::header(&head.headers, "connection") != Some("close") {
            self.idle.lock().push(connection);
        }
        Ok((head.status.as_u16(), head.headers))
    }

    /// A call with no message. The lab's pods put their status in the headers of the answer.
    async fn send_grpc(&self, call: &Call) -> Result<(u16, HeaderMap)> {
        let uri = format!("http://{}:{}{}", call.host, call.port, call.uri);
        let mut request = http::Request::post(uri).body(())?;
        *request.headers_mut() = call.headers.clone();
        request.headers_mut().remove(http::header::HOST);
        let answer = {
            let mut shared = self.http2.lock().await;
            let open = match shared.take() {
                Some(connection) => connection.ready().await.ok(),
                None => None,
            };
            let connection = match open {
                Some(open) => shared.insert(open),
                None => {
                    let (connection, driver) = h2::client::handshake(self.connect().await?).await?;
                    tokio::spawn(driver);
                    shared.insert(connection.ready().await?)
                }
            };
            connection.send_request(request, true)?.0
        };
        let (head, _) = answer.await?.into_parts();
        Ok((head.status.as_u16(), head.headers))
    }
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<SendRequest<Body>> {
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
    // It ends when `connection` is dropped.
    tokio::spawn(driver);
    Ok(connection)
}
