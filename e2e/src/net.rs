//! Loopback ports, and the small HTTP server and client that the stand-ins are made of.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use anyhow::{Result, bail};
use axum::body::Body;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::runtime::{self, Task};

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Body>;

/// The deadline of any single call that the lab makes to one of its servers.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A loopback port for a program to listen on, which no lab on this machine hands out again while this process lives.
pub fn free_port() -> Result<u16> {
    // Holding the UDP port of the same number is a lock between processes that leaves the TCP port free.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let random = RandomState::new();
    for attempt in 0..1000 {
        // Below the ephemeral range, so that no outgoing connection takes the port in the meantime.
        let port = 20_000 + (random.hash_one(attempt) % 12_000) as u16;
        if let Ok(claim) = UdpSocket::bind(loopback(port))
            && TcpListener::bind(loopback(port)).is_ok()
        {
            CLAIMS.lock().push(claim);
            return Ok(port);
        }
    }
    bail!("found no free loopback port between 20000 and 32000")
}

/// Runs `connection` for each client of `port` (0 for any). Dropping the task closes the port and all connections.
pub fn listen<F>(port: u16, connection: impl Fn(TcpStream) -> F + Send + 'static) -> Result<(SocketAddr, Task)>
where
    F: Future<Output = ()> + Send + 'static,
{
    listen_on(loopback(port), connection)
}

/// Like [`listen`], on any address of this network.
pub fn listen_on<F>(
    address: SocketAddr,
    connection: impl Fn(TcpStream) -> F + Send + 'static,
) -> Result<(SocketAddr, Task)>
where
    F: Future<Output = ()> + Send + 'static,
{
    accept(TcpListener::bind(address)?, connection)
}

/// Like [`listen`], on a socket that is bound already.
pub fn accept<F>(
    listener: TcpListener,
    connection: impl Fn(TcpStream) -> F + Send + 'static,
) -> Result<(SocketAddr, Task)>
where
    F: Future<Output = ()> + Send + 'static,
{
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let task = runtime::spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).expect("a listener that was just bound");
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    connections.spawn(connection(stream));
                }
                // Out of file descriptors, most likely: retrying at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    });
    Ok((address, task))
}

/// Speaks HTTP/1 on `stream`. A handler that returns `None` drops the connection without an answer.
pub async fn serve_connection<F>(stream: impl AsyncRead + AsyncWrite + Unpin, handler: impl Fn(Request) -> F)
where
    F: Future<Output = Option<Response>>,
{
    let service = service_fn(|request| {
        let response = handler(request);
        async { response.await.ok_or("dropped on purpose") }
    });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

/// Serves HTTP on a loopback port of the system's choice.
pub fn serve<F>(handler: impl Fn(Request) -> F + Clone + Send + Sync + 'static) -> Result<(SocketAddr, Task)>
where
    F: Future<Output = Option<Response>> + Send + 'static,
{
    listen(0, move |stream| serve_connection(stream, handler.clone()))
}

pub fn response(status: u16, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status.try_into().unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
    response
}

pub fn header<'a>(headers: &'a http::HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A client that trusts only `ca`, and that no proxy setting or redirect can lead away from loopback.
pub fn client(ca: Option<&str>) -> Result<reqwest::Client> {
    let roots = ca.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes())).transpose()?;
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    Ok(builder.tls_certs_only(roots).connect_timeout(CALL_TIMEOUT).build()?)
}

/// Sends `request` and reads the whole answer, within [`CALL_TIMEOUT`].
pub async fn call(request: reqwest::RequestBuilder) -> Result<(u16, String)> {
    runtime::run(async {
        let response = request.timeout(CALL_TIMEOUT).send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    })
    .await
}
