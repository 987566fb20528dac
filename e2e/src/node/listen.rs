//! A pod on its own address, where real proxies and the API server call it.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::Result;
use axum::body::Bytes;
use h2::server::SendResponse;
use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::server::Responder;
use super::{Node, header};
use crate::istio::Envoy;
use crate::json::items;
use crate::net;
use crate::runtime::Task;

/// For a pod that declares no port.
const DEFAULT_PORT: u16 = 8080;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;

/// Listens on each of the pod's ports until the tasks are dropped, if pods have a network. A gateway's ports are Envoy's.
pub fn start(
    pod: &Value,
    ip: Ipv4Addr,
    envoy: Option<&Envoy>,
    responder: &Responder,
    node: &Node,
) -> Result<Vec<Task>> {
    let Some(tls) = node.tls.as_ref().filter(|_| envoy.is_none_or(|envoy| !envoy.is_gateway)) else {
        return Ok(Vec::new());
    };
    let declared = items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["ports"]));
    let mut ports: BTreeSet<u16> = declared.filter_map(|port| Some(port["containerPort"].as_u64()? as u16)).collect();
    if ports.is_empty() {
        ports.insert(DEFAULT_PORT);
    }
    let listen = |port| {
        let (address, responder, exposed) = (SocketAddr::from((ip, port)), responder.clone(), node.exposed.clone());
        let bind = || TcpListener::bind(address);
        let socket = envoy.map_or_else(|| Ok(bind()?), |envoy| envoy.network.socket(bind))?;
        let tls = tls.clone();
        let listener = net::accept(socket, move |stream| {
            let (responder, tls, behind) = (responder.clone(), tls.clone(), exposed.lock().get(&address).copied());
            async move {
                let _ = match behind {
                    Some(loopback_port) => forward(stream, loopback_port).await,
                    None => serve(stream, port, responder, tls).await,
                };
            }
        });
        listener.map(|(_, task)| task)
    };
    ports.into_iter().map(listen).collect()
}

async fn forward(mut stream: TcpStream, loopback_port: u16) -> Result<()> {
    copy_bidirectional(&mut stream, &mut TcpStream::connect(net::loopback(loopback_port)).await?).await?;
    Ok(())
}

/// Speaks HTTP/1 with or without TLS, or HTTP/2 without, which is how a proxy calls a gRPC server.
async fn serve(stream: TcpStream, port: u16, responder: Responder, tls: TlsAcceptor) -> Result<()> {
    let respond = |mut request: http::Request<()>| {
        request.headers_mut().insert(header::PORT, port.into());
        responder.clone().respond(request)
    };
    let mut start = [0; 3];
    stream.peek(&mut start).await?;
    if start[0] == TLS_HANDSHAKE {
        net::serve_connection(tls.accept(stream).await?, |request| respond(request.map(drop))).await;
        return Ok(());
    }
    if &start != b"PRI" {
        net::serve_connection(stream, |request| respond(request.map(drop))).await;
        return Ok(());
    }
    let mut connection = h2::server::handshake(stream).await?;
    let mut calls = JoinSet::new();
    while let Some((request, reply)) = connection.accept().await.transpose()? {
        calls.spawn(send(respond(request.map(drop)), reply));
        while calls.try_join_next().is_some() {}
    }
    Ok(())
}

/// Dropping `reply` unused resets the stream. A gRPC status travels in the headers of an answer without a message.
async fn send(response: impl Future<Output = Option<net::Response>>, mut reply: SendResponse<Bytes>) -> Result<()> {
    if let Some(response) = response.await {
        reply.send_response(response.map(drop), true)?;
    }
    Ok(())
}
