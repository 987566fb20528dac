//! Sends one query to a back end.

use http::{HeaderName, HeaderValue, Request as HttpRequest};
use jiff::Timestamp;
use reqwest::Url;
use serde_json::json;

use crate::{
    connection::{Client, Error, with_deadline},
    outbound::{Api, Call, Credentials, DEADLINE, Endpoint, Extras, MetricsQuery, Reply},
    providers::{Failure, Subject, budget::Account},
};
use tidegate_api::{
    Address, Labels, MetricProvider, SecretName, Via,
    backends::{Backend, Query, Request, Series},
    object::json::digest,
    one_line,
    query::{Variables, provider_headers},
};

/// An hour of points for each cluster of a large fleet fits in this many bytes.
const MAX_ANSWER: usize = 8 << 20;

/// The key of a Secret that limits the calls to its account.
const CALLS_PER_HOUR: &str = "callsPerHour";

/// All that a call needs, apart from the text of its query.
pub struct Question<'a> {
    pub backend: &'a Backend,
    pub provider: &'a MetricProvider,
    pub variables: Variables,
    pub from: Timestamp,
    pub to: Timestamp,
    pub is_trial: bool,
}

/// The Secret that `provider` would send to an address that the Rollout's author chose, and that address.
pub fn secret_use(provider: &MetricProvider) -> Option<(&SecretName, Address)> {
    let backend = provider.backend()?;
    let url = (backend.address)(provider).ok()??;
    // A region in a variable is not known yet. The call checks the address that it gives.
    let is_vendors = provider.own_address().is_none() && is_plain(provider) || is_vendors(backend, provider, &url);
    let address = Address { url, via: provider.via, hosts: provider.host_headers() };
    provider.secret_ref.as_ref().filter(|_| !is_vendors).map(|secret| (secret, address))
}

/// Whether the provider has no setting that could lead a request to another server than its address names.
fn is_plain(provider: &MetricProvider) -> bool {
    provider.via != Some(Via::Member)
        && provider.insecure_skip_verify != Some(true)
        && provider.host_headers().is_empty()
}

fn is_vendors(backend: &Backend, provider: &MetricProvider, address: &str) -> bool {
    let is_bare =
        |url: &Url| url.scheme() == "https" && url.path() == "/" && url.query().is_none() && url.fragment().is_none();
    let url = Url::parse(address).ok().filter(is_bare);
    is_plain(provider) && url.is_some_and(|url| url.domain().is_some_and(backend.is_vendors_host))
}

impl Question<'_> {
    /// The provider's settings for this cluster, and the address to call. There is none for the member's API server.
    pub fn server(&self) -> Result<(MetricProvider, Option<String>), String> {
        // The region becomes part of the host, so a value must not bring in another variable.
        let region = self.provider.region.as_deref().map(|region| self.variables.fill_url(region)).transpose();
        let provider =
            MetricProvider { region: region.map_err(|why| format!("provider.region {why}"))?, ..self.provider.clone() };
        let address =
            (self.backend.address)(&provider).map_err(|fault| format!("{} {}", fault.field, fault.message))?;
        let address = address.map(|address| self.variables.fill_url(&address)).transpose();
        Ok((provider, address.map_err(|why| format!("provider.address {why}"))?))
    }

    pub async fn send(&self, subject: &Subject, text: &str) -> Result<Vec<Series>, Failure> {
        let backend = self.backend;
        let (provider, address) = self.server().map_err(Failure::Refused)?;
        let secret = subject.secrets.data(provider.secret_ref.as_ref()).await;
        let (secret, allowed_urls) = secret.map_err(Failure::Refused)?;
        let (from, to, interval) = (self.from, self.to, self.variables.interval);
        let query = Query { text, from, to, interval, secret: &secret, provider: &provider };
        let request = (backend.request)(&query).map_err(Failure::Refused)?;
        // A misspelt key must not lead to the controller's own account.
        let has_other_keys = secret.keys().any(|key| key != CALLS_PER_HOUR && key != "ca.crt");
        if request.aws.is_some() && has_other_keys && !secret.contains_key("aws_access_key_id") {
            return Err(Failure::Refused(
                "its Secret has no AWS keys; add aws_access_key_id and aws_secret_access_key".into(),
            ));
        }
        if let Some(namespace) = &request.namespace {
            subject.http.allowance().permit(namespace).map_err(|why| Failure::Refused(why.into()))?;
        }
        let address = request.address.filter(|_| provider.own_address().is_none()).map(String::from).or(address);
        let is_vendors = address.as_ref().is_some_and(|address| is_vendors(backend, &provider, address));
        // Any Secret may go to a vendor, so a token or a password that is meant for something else must stay behind.
        let mut usable = secret.clone();
        usable.retain(|key, _| !is_vendors || key == "ca.crt" || (request.aws.is_some() && key.starts_with("aws_")));
        let mut extras = self.extras(&request, &usable).map_err(Failure::Refused)?;
        if let Some(allowed_urls) = allowed_urls.filter(|_| !is_vendors) {
            extras.credentials = extras.credentials.only_for(allowed_urls);
        }
        let skip_verify = provider.insecure_skip_verify == Some(true);
        let endpoint = address.as_deref().map(|address| Endpoint { address, via: provider.via, skip_verify });
        let signed = request.aws.as_ref().map(|(service, region)| MetricsQuery {
            api: Api::Aws { service, region },
            has_authors_headers: !provider.headers.is_empty(),
        });
        let call =
            Call { method: request.method.clone(), max_answer: MAX_ANSWER, query: signed, ..Call::get(&request.path) };
        if let Some(endpoint) = &endpoint {
            let refused = |why| Failure::Refused(format!("{} at {}: {why}", backend.title, endpoint.name()));
            subject.http.check_login(endpoint, &call, &extras).map_err(refused)?;
        }
        let send = async {
            match &endpoint {
                Some(endpoint) => subject.http.fetch(endpoint, subject.cluster.as_deref(), &call, &extras).await,
                None => ask_member(subject, &request.path).await,
            }
        };
        let read = |reply: Result<&Reply, &Error>| {
            let reply = reply.map_err(|error| Failure::Unavailable(error.to_string()))?;
            (backend.read)(&query, reply.status, &reply.body)
        };
        let answer =
            self.account(subject, endpoint.as_ref(), &secret)?.call(&subject.rollout, Box::pin(send), read).await;
        let place = endpoint.as_ref().map(|endpoint| format!(" at {}", endpoint.name())).unwrap_or_default();
        answer.map_err(|failure| {
            let failure = failure.map(|message| one_line(&extras.credentials.redact(&message), 400));
            let is_about_server =
                matches!(failure, Failure::Unavailable(_) | Failure::RateLimited(_) | Failure::Refused(_));
            failure
                .map(|message| if is_about_server { format!("{}{place}: {message}", backend.title) } else { message })
        })
    }

    fn extras(&self, request: &Request, secret: &Labels) -> Result<Extras, String> {
        let mut headers = provider_headers(self.provider, &self.variables).map_err(|fault| fault.to_string())?;
        for &(name, value) in &request.headers {
            headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
        }
        let mut credentials = Credentials::optional(secret).map_err(|why| format!("its Secret {why}"))?;
        for (name, scheme, value) in &request.credentials {
            credentials.add(name, scheme, value).map_err(|why| format!("its Secret {why}"))?;
        }
        Ok(Extras { headers, body: request.body.clone(), credentials })
    }

    fn account(&self, subject: &Subject, endpoint: Option<&Endpoint>, secret: &Labels) -> Result<Account, Failure> {
        let calls_per_hour = secret.get(CALLS_PER_HOUR).map(|limit| limit.trim().parse()).transpose();
        let not_a_number = |_| Failure::Refused(format!("its Secret's {CALLS_PER_HOUR} is not a number; correct it"));
        let member = if endpoint.is_none_or(Endpoint::is_in_member) { &*subject.variables.cluster } else { "" };
        let keys = Vec::from_iter(self.backend.account_keys.iter().filter_map(|key| Some(secret.get(*key)?.trim())));
        // Without a key, nothing shows that two tenants have the same account, or mean the same cluster by one name.
        let tenant = subject.rollout.split('/').next().filter(|_| keys.is_empty() || !member.is_empty());
        let identity = json!([keys, tenant, self.provider.headers]);
        Ok(Account {
            server: format!("{} {member}", endpoint.map(Endpoint::name).unwrap_or_default()),
            id: digest(&json!([endpoint.map(|endpoint| endpoint.address.trim_end_matches('/')), identity])),
            calls_per_hour: calls_per_hour.map_err(not_a_number)?,
            is_trial: self.is_trial,
        })
    }
}

/// Calls the member's API server with the controller's own account there.
async fn ask_member(subject: &Subject, path: &str) -> Result<Reply, Error> {
    let member = subject.member().map_err(|why| Error::NotSent(why.into()))?;
    let request = HttpRequest::get(path).body(Vec::new()).map_err(|error| Error::transport(&error))?;
    let answer = async { Client::read(member.send(request).await?, MAX_ANSWER).await };
    with_deadline(DEADLINE, answer).await.map(Reply::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_vendors_own_api_needs_no_annotation() {
        let cases = [
            (json!({}), false),
            (json!({"address": "https://api.us3.datadoghq.com/"}), false),
            (json!({"address": "https://api.datadoghq.com.evil.example"}), true),
            (json!({"address": "http://api.datadoghq.com"}), true),
            (json!({"address": "https://api.datadoghq.com/api/v1/monitor?x="}), true),
            (json!({"insecureSkipVerify": true}), true),
            (json!({"via": "member"}), true),
            (json!({"headers": {"Host": ["evil.example"]}}), true),
        ];
        for (mut provider, expected) in cases {
            (provider["type"], provider["secretRef"]) = (json!("datadog"), json!({"name": "a"}));
            assert_eq!(
                secret_use(&serde_json::from_value(provider.clone()).unwrap()).is_some(),
                expected,
                "{provider}"
            );
        }
    }

    #[test]
    fn a_region_from_a_variable_cannot_choose_the_host() {
        let provider = serde_json::from_value(json!({"type": "cloudwatch", "region": "{{ variables.r }}"})).unwrap();
        let address = |region: &str| {
            let variables = Variables { custom: [("r".into(), region.into())].into(), ..Variables::example() };
            let (backend, now) = (tidegate_api::backends::named("cloudwatch").unwrap(), Timestamp::UNIX_EPOCH);
            Question { backend, provider: &provider, variables, from: now, to: now, is_trial: false }.server().ok()?.1
        };
        assert_eq!(address("eu-west-1").as_deref(), Some("https://monitoring.eu-west-1.amazonaws.com"));
        assert_eq!(address("evil.example/{{ name }}"), None);
    }
}
