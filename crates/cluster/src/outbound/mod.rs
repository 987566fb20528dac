//! Sends HTTP requests, either directly or to a Service in a member.

mod allowed_urls;
mod credentials;
mod dial;
mod egress;
mod forward;
mod identity;
mod metadata;
mod redaction;
mod rule;
mod service;
#[cfg(test)]
mod tests;
mod tls;

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, header};
use ipnet::IpNet;
use reqwest::Url;
use serde_json::Value;

use crate::connection::{Client, Cluster, Error, with_deadline};
pub use allowed_urls::{ALLOWED_URLS, AllowedUrls};
pub use credentials::Credentials;
use dial::Transport;
pub use dial::member_client;
pub use egress::Limits;
use egress::{Clearance, Egress};
use identity::Identity;
pub use identity::{Api, Environment, IdentityUrls, MetricsQuery};
use service::Service;
use tidegate_api::{Allowance, Message, Via};
use tls::Tls;

pub const DEADLINE: Duration = Duration::from_secs(10);
pub const MAX_ANSWER: usize = 16 << 20;

const PLAIN: Transport = Transport::Direct(Clearance::Granted);

#[derive(Clone)]
pub struct Http {
    clients: Arc<tls::Clients>,
    allowance: Arc<Allowance>,
    identity: Arc<Identity>,
}

pub struct Endpoint<'a> {
    pub address: &'a str,
    pub via: Option<Via>,
    pub skip_verify: bool,
}

/// One request.
pub struct Call<'a> {
    pub method: Method,
    /// The path and query under the endpoint.
    pub path: &'a str,
    /// JSON, or null for none.
    pub body: Value,
    pub deadline: Duration,
    /// The maximum size of the response, in bytes.
    pub max_answer: usize,
    /// Whether the request is idempotent, so that it may be sent twice.
    pub is_repeatable: bool,
    pub query: Option<MetricsQuery<'a>>,
}

impl Call<'_> {
    pub fn get(path: &str) -> Call<'_> {
        Call {
            method: Method::GET,
            path,
            body: Value::Null,
            deadline: DEADLINE,
            max_answer: MAX_ANSWER,
            is_repeatable: true,
            query: None,
        }
    }

    pub fn post(body: Value) -> Call<'static> {
        Call { method: Method::POST, body, is_repeatable: false, ..Call::get("") }
    }
}

pub struct Reply {
    pub status: u16,
    /// Empty for a call through a member's API server.
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl From<(u16, Vec<u8>)> for Reply {
    fn from((status, body): (u16, Vec<u8>)) -> Reply {
        Reply { status, headers: HeaderMap::new(), body }
    }
}

/// The optional parts of a request.
#[derive(Clone, Default)]
pub struct Extras {
    pub headers: HeaderMap,
    /// Sent as it is, in place of the call's JSON.
    pub body: Option<String>,
    /// The credentials' headers replace any others of the same name.
    pub credentials: Credentials,
}

/// How a request reaches its server.
struct Route<'a> {
    /// `None` for a direct call.
    service: Option<Service>,
    member: Option<&'a Cluster>,
    /// If this is not empty, a direct call may connect only to these ranges.
    ranges: Vec<IpNet>,
    skip_verify: bool,
}

impl Http {
    /// Creates a client with the default egress policy.
    pub fn new() -> Result<Http, Error> {
        let clients = tls::Clients::new(Limits::default().for_calls());
        // Build a client now, so that a missing trust store is reported at startup.
        clients.get(&Tls::default(), false, PLAIN, &[])?;
        Ok(Http { clients: clients.into(), allowance: Allowance::Any.into(), identity: Arc::default() })
    }

    /// Applies this egress policy to direct calls.
    pub fn under(self, egress: Egress) -> Http {
        Http { clients: tls::Clients::new(egress).into(), ..self }
    }

    /// Lets queries to `urls` use the cloud identity in `environment`. Only the controller passes one.
    pub fn with_identity(self, urls: IdentityUrls, environment: Option<Environment>) -> Http {
        Http { identity: Identity::new(urls, environment).into(), ..self }
    }

    /// Whether this process is not the controller, and a query there without a Secret needs the controller's identity.
    pub fn lacks_identity_for(&self, endpoint: &Endpoint) -> bool {
        self.identity.is_missing_for(endpoint)
    }

    /// Fails if the call would not be sent because it lacks credentials of the right kind.
    pub fn check_login(&self, endpoint: &Endpoint, call: &Call, extras: &Extras) -> Result<(), Message> {
        self.identity.choose(endpoint, call.query, &extras.credentials).map(drop)
    }

    /// Limits the namespaces of the member's Services that may be called.
    pub fn within(&self, allowance: Arc<Allowance>) -> Http {
        Http { allowance, ..self.clone() }
    }

    pub fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    /// Returns the response's status and body. Unless the status is 200 to 202, credentials are redacted from the body.
    pub async fn send(
        &self,
        endpoint: &Endpoint<'_>,
        member: Option<&Cluster>,
        call: &Call<'_>,
        extras: &Extras,
    ) -> Result<(u16, Vec<u8>), Error> {
        self.fetch(endpoint, member, call, extras).await.map(|reply| (reply.status, reply.body))
    }

    /// Like [`Http::send`], with the response's headers.
    pub async fn fetch(
        &self,
        endpoint: &Endpoint<'_>,
        member: Option<&Cluster>,
        call: &Call<'_>,
        extras: &Extras,
    ) -> Result<Reply, Error> {
        let address = Url::parse(endpoint.address);
        let address = address.map_err(|error| Error::NotSent(format!("its address is not a URL: {error}")))?;
        let mut reply = with_deadline(call.deadline, self.exchange(endpoint, member, call, extras)).await?;
        if reply.status >= 203 {
            let secrets = [redaction::secrets_in(&address), extras.credentials.secrets()].concat();
            reply.body = redaction::hide(&secrets, &String::from_utf8_lossy(&reply.body)).into();
        }
        Ok(reply)
    }

    async fn exchange(
        &self,
        endpoint: &Endpoint<'_>,
        member: Option<&Cluster>,
        call: &Call<'_>,
        extras: &Extras,
    ) -> Result<Reply, Error> {
        let plain = self.clients.get(&extras.credentials.tls, endpoint.skip_verify, PLAIN, &[])?;
        let mut request = request(&plain.direct, endpoint, call, extras)?;
        let service = Service::at(request.url(), endpoint.via).map_err(Error::NotSent)?;
        let hosts = extras.headers.get_all(header::HOST).iter();
        let hosts = Vec::from_iter(hosts.map(|host| String::from_utf8_lossy(host.as_bytes()).into_owned()));
        let ranges =
            extras.credentials.allowed_urls().map(|allowed| allowed.permit(request.url(), endpoint.via, &hosts));
        let ranges = ranges.transpose().map_err(Error::NotSent)?.unwrap_or_default();
        let login = self.identity.choose(endpoint, call.query, &extras.credentials);
        let login = login.map_err(|why| Error::NotSent(why.into()))?;
        let mut grant = None;
        if let Some(login) = &login {
            let authorized =
                self.identity.authorize(&mut request, login, call.query, &extras.credentials, &self.clients);
            grant = Some(Box::pin(authorized).await?);
        }
        let route = Route { service, member, ranges, skip_verify: endpoint.skip_verify };
        let reply = Box::pin(self.deliver(request, route, call, &extras.credentials.tls)).await?;
        if let Some((login, grant)) = login.zip(grant) {
            self.identity.observe(&login, &grant, reply.status);
        }
        Ok(reply)
    }

    async fn deliver(
        &self,
        request: reqwest::Request,
        Route { service, member, ranges, skip_verify }: Route<'_>,
        call: &Call<'_>,
        tls: &Tls,
    ) -> Result<Reply, Error> {
        let client = |transport, ranges| self.clients.get(tls, skip_verify, transport, ranges);
        let Some(service) = service else {
            let transport = Transport::of_call(request.url(), &self.clients.egress)?;
            if transport == Transport::Proxy && !ranges.is_empty() {
                let why = format!(
                    "a proxy resolves its name, so no range allows it; add the name to the Secret's {ALLOWED_URLS}"
                );
                return Err(Error::NotSent(why));
            }
            let client = client(transport, &ranges)?;
            let response = client.direct.execute(request).await.map_err(without_url)?;
            let response = http::Response::from(response);
            let headers = response.headers().clone();
            return Client::read(response, call.max_answer).await.map(|read| Reply { headers, ..read.into() });
        };
        self.allowance.permit(&service.namespace).map_err(|why| Error::NotSent(why.into()))?;
        // A gateway in front of the API server could resolve `..` to a path outside the Service's proxy, and call it
        // with our credentials.
        if rule::has_parent_segment(request.url()) {
            return Err(Error::NotSent("its path has `..`; remove it".into()));
        }
        let member = member.ok_or(Error::NotSent("the cluster that it is in does not answer".into()))?;
        let plain = client(PLAIN, &[])?;
        let forwarded = async {
            let tunnel = forward::open(member.client(), &service, request.method()).await?;
            Ok(async { tunnel.send(&service, &plain.config, relocated(&request, "")?, call.max_answer).await })
        };
        if *tls != Tls::default() || !service::survives_proxy(request.headers()) {
            return forwarded.await?.await.map(Reply::from);
        }
        let proxied = async {
            let response = member.client().send(relocated(&request, &service.proxy_path())?).await?;
            Client::read(response, call.max_answer).await
        };
        member
            .blocked_services()
            .send(service.proxy_path(), call.is_repeatable, proxied, forwarded)
            .await
            .map(Reply::from)
    }
}

/// Converts an error and drops its URL, which may hold credentials.
fn without_url(error: reqwest::Error) -> Error {
    Error::transport(&error.without_url())
}

/// Builds the request. A user and password in the address become a header.
fn request(
    client: &reqwest::Client,
    endpoint: &Endpoint,
    call: &Call,
    extras: &Extras,
) -> Result<reqwest::Request, Error> {
    let base = if call.path.is_empty() { endpoint.address } else { endpoint.address.trim_end_matches('/') };
    let request = client.request(call.method.clone(), format!("{base}{}", call.path));
    let request = match &extras.body {
        Some(body) => request.body(body.clone()),
        None if call.body.is_null() => request,
        None => request.json(&call.body),
    };
    let request = request.header(header::ACCEPT, HeaderValue::from_static("application/json, */*"));
    request.headers(extras.headers.clone()).headers(extras.credentials.headers.clone()).build().map_err(without_url)
}

/// `request` without its host, and with `prefix` before its path.
fn relocated(request: &reqwest::Request, prefix: &str) -> Result<http::Request<Vec<u8>>, Error> {
    let url = request.url();
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default().to_vec();
    let moved = http::Request::builder().method(request.method()).uri(format!("{prefix}{}{query}", url.path()));
    let mut moved = moved.body(body).map_err(|error| Error::transport(&error))?;
    moved.headers_mut().clone_from(request.headers());
    Ok(moved)
}

impl Endpoint<'_> {
    /// Whether the address is a Service in a member, and so means a different server in each cluster.
    pub fn is_in_member(&self) -> bool {
        Url::parse(self.address).is_ok_and(|url| matches!(Service::at(&url, self.via), Ok(Some(_))))
    }

    /// Host and port, without the credentials that the address may hold.
    pub fn name(&self) -> String {
        let Ok(url) = Url::parse(self.address) else { return "an address that is not a URL".into() };
        format!("{}:{}", url.host_str().unwrap_or(""), url.port_or_known_default().unwrap_or(0))
    }
}
