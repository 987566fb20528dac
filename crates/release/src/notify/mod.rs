//! Decides which notifications a decision causes, and formats them for each service. Nothing here does I/O.

mod chat;
mod git;
mod group;
mod notice;
mod webhook;

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use jiff::Timestamp;

pub use git::{commit_notices, is_set_already};
pub use group::group_notices;
pub use notice::{Notice, Origin, notices};
use tidegate_api::{Labels, ReceiverType};

pub struct Message {
    /// What to append to the receiver's address.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

/// Builds the request for one receiver. `secret` is the receiver's Secret. An error is worded to follow the Secret's
/// name, and quotes none of its data. `dashboard` is the address for links.
pub fn message(
    kind: ReceiverType,
    notice: &Notice,
    secret: &Labels,
    dashboard: Option<&str>,
    now: Timestamp,
) -> Result<Message, String> {
    let body = match kind {
        ReceiverType::Slack => chat::slack(notice),
        ReceiverType::Teams => chat::teams(notice),
        ReceiverType::Discord => chat::discord(notice),
        ReceiverType::GoogleChat => chat::google(notice),
        ReceiverType::Webhook => webhook::body(notice),
        ReceiverType::Github | ReceiverType::Gitlab => git::body(kind, notice, dashboard),
    };
    let body = body.to_string();
    let mut headers = HeaderMap::new();
    if kind == ReceiverType::Webhook {
        headers = webhook::sign(secret, &webhook::id(notice), now, &body)?;
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    let path = notice.commit.as_ref().map(|commit| format!("/statuses/{commit}")).unwrap_or_default();
    Ok(Message { path, headers, body })
}
