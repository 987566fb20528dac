//! The `job` provider runs a Job in the member, which must succeed once at each step.
//!
//! No round waits for the Job: one round starts it, and a later one finds it finished. All state is on the Job, so a
//! restart loses none. A metric's Job always has the same name, so there are never two. The canary owns it, so
//! Kubernetes deletes it with the canary however the release ends.

mod manifest;
mod state;

use futures::future::BoxFuture;
use http::Method;
use serde_json::json;

use super::{Interval, Provider, Source, Subject};
use crate::connection::{Client, Error};
use state::Next;
use tidegate_api::{Address, SecretName};
use tidegate_api::{
    Metric,
    object::{Kind, Object},
};
use tidegate_release::{AnalysisRequest, analysis::Measurement};

pub struct Jobs;

impl Provider for Jobs {
    fn name(&self) -> &'static str {
        "job"
    }

    /// A Job would be started again each time that its `{{ interval }}` grew.
    fn interval(&self) -> Interval {
        Interval::Unused
    }

    fn secret_use<'a>(&self, _: &'a Metric, _: &'a Source) -> Option<(&'a SecretName, Address)> {
        None
    }

    fn measure<'a>(
        &'a self,
        metric: &'a Metric,
        subject: &'a Subject,
        round: &'a AnalysisRequest,
    ) -> BoxFuture<'a, Measurement> {
        Box::pin(async move {
            let (wanted, member) = match (manifest::job(metric, &subject.variables.of(metric), round), subject.member())
            {
                (Ok(wanted), Ok(member)) => (wanted, member),
                (Err(error), _) => return Measurement::Error(error),
                (_, Err(why)) => return Measurement::Error(why.into()),
            };
            let job = format!("Job {}/{}", wanted.namespace(), wanted.name());
            if let Err(why) = subject.http.allowance().permit(wanted.namespace()) {
                return Measurement::Error(format!("{job}: {why}"));
            }
            match advance(member, wanted, subject, round).await {
                Ok((Some(passed), what)) => Measurement::Outcome { passed, message: format!("{job} {what}") },
                Ok((None, what)) => Measurement::Waiting(format!("{job} {what}")),
                Err(error) => Measurement::Error(format!("{job}: {error}")),
            }
        })
    }
}

/// Starts, replaces or reads the Job. Returns whether it passed, if that is known, and a message.
async fn advance(
    member: &Client,
    wanted: Object,
    subject: &Subject,
    round: &AnalysisRequest,
) -> Result<(Option<bool>, String), Error> {
    if let Some(live) = member.get(Kind::Job, wanted.namespace(), wanted.name()).await? {
        match state::next(&live, &wanted, round) {
            Next::Foreign => return Err(Error::NotSent("it is not tidegate's; rename or delete it".into())),
            Next::Wait(what) => return Ok((None, what.into())),
            Next::Pass => return Ok((Some(true), "succeeded".into())),
            Next::Fail(why) => {
                let mut counted = live.clone();
                counted.annotate(state::COUNTED_IN, Some(round.due));
                if counted != live {
                    member.update(Kind::Job, &live, &counted, "").await?;
                }
                return Ok((Some(false), format!("failed: {why}")));
            }
            // With foreground deletion the name stays taken until the pods have gone, so the next Job can't run beside
            // them.
            Next::Stop => {
                delete(member, &live, "Foreground").await?;
                return Ok((None, state::STOPPING.into()));
            }
            Next::Replace => delete(member, &live, "Background").await?,
        }
    }
    start(member, wanted, subject).await.map(|()| (None, state::RUNNING.into()))
}

async fn delete(member: &Client, job: &Object, propagation: &str) -> Result<(), Error> {
    let options = json!({"preconditions": {"uid": job.uid()}, "propagationPolicy": propagation});
    let path = format!("{}/{}", Kind::Job.path(job.namespace()), job.name());
    member.call(Method::DELETE, &path, &options).await.map(drop)
}

async fn start(member: &Client, mut job: Object, subject: &Subject) -> Result<(), Error> {
    let names = &subject.variables;
    let get = |kind, name| member.get(kind, &names.namespace, name);
    let canary = get(subject.kind.unwrap_or(Kind::Deployment), &names.canary_workload).await?.filter(Object::is_ours);
    let canary = canary.ok_or(Error::NotSent("there is no canary to run it for".into()))?;
    manifest::attach(&mut job, &canary, get(Kind::Service, &names.service).await?.as_ref());
    member.create(Kind::Job, &job, false).await.map(drop)
}
