//! Passes a request on to an API server, with the credentials of a [`Client`] in place of the caller's.

use std::time::Duration;

use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, upgrade};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde_json::json;
use tokio::{io::copy_bidirectional, time::timeout};

use crate::connection::Client;

pub type Answer = Response<Body>;

/// The size of a request. An API server itself takes 3 MiB.
const MAX_BODY: usize = 8 << 20;

const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// How long the headers of an answer may take. A hook behind the Service proxy may be this slow, and callers set their
/// own deadlines.
const ANSWER_DEADLINE: Duration = Duration::from_secs(3600);

/// An error in the form that Kubernetes clients print.
pub fn refusal(code: StatusCode, message: &str) -> Answer {
    let status =
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message});
    error_answer(code, "application/json", status.to_string())
}

/// An error in plain text. When Flux or kubectl discovers the API, it reports only "unknown" for an error in JSON.
fn no_answer(code: StatusCode, message: String) -> Answer {
    error_answer(code, "text/plain; charset=utf-8", message)
}

fn error_answer(code: StatusCode, content_type: &'static str, body: String) -> Answer {
    let mut answer = Response::new(Body::from(body.into_bytes()));
    *answer.status_mut() = code;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}

/// Sends `request` to `path`, which includes the query. The answer is streamed, and an upgrade is followed.
pub async fn forward(client: &Client, mut request: Request<Incoming>, path: &str) -> Answer {
    let caller = upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let Ok(Ok(body)) = timeout(BODY_DEADLINE, Limited::new(body, MAX_BODY).collect()).await else {
        return refusal(StatusCode::PAYLOAD_TOO_LARGE, "the request is over 8 MiB, or did not arrive in 30 s");
    };
    let Ok(mut onward) = Request::builder().method(head.method).uri(path).body(body.to_bytes().into()) else {
        return refusal(StatusCode::BAD_REQUEST, "the path is not valid");
    };
    *onward.headers_mut() = head.headers;
    for name in [header::AUTHORIZATION, header::HOST, header::TRANSFER_ENCODING, header::EXPECT] {
        onward.headers_mut().remove(name);
    }
    let mut answer = match timeout(ANSWER_DEADLINE, client.send(onward)).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => return no_answer(StatusCode::BAD_GATEWAY, error.to_string()),
        Err(_) => return no_answer(StatusCode::GATEWAY_TIMEOUT, "no answer in an hour".into()),
    };
    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = upgrade::on(&mut answer);
        tokio::spawn(async {
            if let Ok((caller, server)) = tokio::try_join!(caller, server) {
                copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(server)).await.ok();
            }
        });
    }
    *answer.version_mut() = head.version;
    answer
}
