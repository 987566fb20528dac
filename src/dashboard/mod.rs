//! `dashboard`: a web page that shows every rollout, and sends commands. By default it is on loopback and uses the
//! user's own credentials. With a login it can be shared, and then asks the hub what each person may do.
//!
//! The page's content is computed here, by pure functions of the hub's objects. The files in `page/` only lay it out.

mod assets;
mod board;
mod clusters;
mod detail;
mod groups;
mod guard;
mod login;
mod missing;
mod request;
mod routes;
mod row;
mod timeline;
mod viewer;
mod watched;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::{
    hub::Hub,
    terminal::{
        output::{self, Format},
        text::Line,
    },
};
use board::Board;
use guard::{Gate, Token};
use login::Login;

#[derive(clap::Args)]
pub struct Options {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Disable commands, for example on a shared screen
    #[arg(long)]
    read_only: bool,
    /// Don't expect Applications to have Rollouts, as beside Kurator
    #[arg(long)]
    rollouts_only: bool,
    /// The address to listen on. Any but a loopback address needs a login
    #[arg(long, value_name = "ADDR", conflicts_with = "port")]
    listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = "Login")]
    login: login::Options,
}

struct Dashboard {
    hub: Hub,
    board: Board,
    read_only: bool,
}

/// Serves until the process is stopped. `namespace` is the one that the user named, if any.
pub async fn run(hub: Hub, namespace: Option<String>, options: &Options, format: Option<Format>) -> Result<()> {
    let address = options.listen.unwrap_or((Ipv4Addr::LOCALHOST, options.port.unwrap_or(0)).into());
    let login = Login::new(&options.login)?;
    if login.is_none() && !address.ip().is_loopback() {
        bail!("without a login the dashboard uses your credentials, so it listens only on loopback; set --oidc-issuer");
    }
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; change --port or --listen"))?;
    let (board, version) = Board::open(&hub, namespace).await?;
    let scope = board.namespace.as_ref().map_or("every namespace".into(), |name| format!("namespace {name}"));
    let (url, remark, gate) = match login {
        Some(login) => (login.url(), format!("showing {scope} to those who log in"), Gate::Login(Arc::new(login))),
        None => {
            let token = Token::new()?;
            let remark = format!("showing {scope} until Ctrl-C; keep the address private, as it uses your credentials");
            (token.address(listener.local_addr()?), remark, Gate::Token(token))
        }
    };
    output::show(format, &json!({"url": url}), &[Line::plain(&url)])?;
    output::remark(remark);

    // The first process of a container ignores a signal that it doesn't handle.
    let mut terminate = signal(SignalKind::terminate())?;
    let dashboard = Arc::new(Dashboard { hub, board, read_only: options.read_only });
    tokio::select! {
        served = axum::serve(listener, routes::all(dashboard.clone(), gate)) => served.context("the server stopped"),
        () = dashboard.board.follow(&dashboard.hub, version, !options.rollouts_only) => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
