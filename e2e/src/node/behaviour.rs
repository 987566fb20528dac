//! How a pod behaves: what its environment says, under any overrides from a test.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;

use super::Identity;
use crate::json::{Labels, selects};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Crash {
    #[default]
    Never,
    /// Never ready.
    Always,
    /// Ready for a second, then down for two, over and over.
    Flap,
}

/// A set of changes to a healthy pod. What is not set is left to earlier overrides, then to the pod's environment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Behaviour {
    pub(super) error_percent: Option<u8>,
    pub(super) grpc_error_percent: Option<u8>,
    pub(super) reset_percent: Option<u8>,
    pub(super) latency: Option<Duration>,
    pub(super) start_delay: Option<Duration>,
    pub(super) crash: Option<Crash>,
    pub(super) unschedulable: Option<bool>,
    pub(super) value: Option<String>,
    pub(super) run_time: Option<Duration>,
    pub(super) exit_code: Option<u8>,
    pub(super) dependency: Option<Dependency>,
}

/// See [`Behaviour::depends_on`].
#[derive(Clone)]
pub(super) struct Dependency(pub Arc<dyn Fn(String) -> BoxFuture<'static, bool> + Send + Sync>);

impl std::fmt::Debug for Dependency {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Dependency")
    }
}

impl PartialEq for Dependency {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    Success,
    Error,
    GrpcError,
    Reset,
}

impl Behaviour {
    pub fn new() -> Self {
        Self::default()
    }

    /// `LAB_ERROR_PERCENT`: answers with HTTP 500.
    pub fn errors(self, percent: u8) -> Self {
        Self { error_percent: Some(percent), ..self }
    }

    /// `LAB_GRPC_ERROR_PERCENT`: answers with HTTP 200 and `grpc-status: 14`.
    pub fn grpc_errors(self, percent: u8) -> Self {
        Self { grpc_error_percent: Some(percent), ..self }
    }

    /// `LAB_RESET_PERCENT`: drops the connection without an answer.
    pub fn resets(self, percent: u8) -> Self {
        Self { reset_percent: Some(percent), ..self }
    }

    /// `LAB_LATENCY_MS`.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency: Some(latency), ..self }
    }

    /// `LAB_START_SECONDS`. A pod that has finished starting is not affected.
    pub fn start_delay(self, delay: Duration) -> Self {
        Self { start_delay: Some(delay), ..self }
    }

    /// `LAB_CRASH`.
    pub fn crash(self, crash: Crash) -> Self {
        Self { crash: Some(crash), ..self }
    }

    /// `LAB_UNSCHEDULABLE`. A pod that is already on the node is not affected.
    pub fn unschedulable(self, unschedulable: bool) -> Self {
        Self { unschedulable: Some(unschedulable), ..self }
    }

    /// `LAB_VALUE`: any text, repeated in every answer.
    pub fn value(self, value: &str) -> Self {
        Self { value: Some(value.to_owned()), ..self }
    }

    /// `LAB_RUN_SECONDS`: how long a Job's pod runs.
    pub fn run_time(self, time: Duration) -> Self {
        Self { run_time: Some(time), ..self }
    }

    /// `LAB_EXIT_CODE`: what a Job's pod ends with.
    pub fn exit_code(self, code: u8) -> Self {
        Self { exit_code: Some(code), ..self }
    }

    /// Runs `call` with the pod's image for each request, and answers with HTTP 500 unless that returns true.
    pub fn depends_on<F>(self, call: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self { dependency: Some(Dependency(Arc::new(move |image| Box::pin(call(image))))), ..self }
    }

    /// A value that makes no sense is an error, since a test would otherwise pass against a healthy pod.
    pub(super) fn from_environment(environment: &Labels) -> Result<Self> {
        fn read<T>(environment: &Labels, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
            let value = environment.get(name).filter(|value| !value.is_empty());
            value.map(|value| parse(value).ok_or_else(|| anyhow!("{name} can't be {value:?}"))).transpose()
        }
        let percent = |value: &str| u8::from_str(value).ok().filter(|percent| *percent <= 100);
        let seconds = |value: &str| Duration::try_from_secs_f64(value.parse().ok()?).ok();
        Ok(Self {
            error_percent: read(environment, "LAB_ERROR_PERCENT", percent)?,
            grpc_error_percent: read(environment, "LAB_GRPC_ERROR_PERCENT", percent)?,
            reset_percent: read(environment, "LAB_RESET_PERCENT", percent)?,
            latency: read(environment, "LAB_LATENCY_MS", |value| Some(seconds(value)? / 1000))?,
            start_delay: read(environment, "LAB_START_SECONDS", seconds)?,
            crash: read(environment, "LAB_CRASH", |value| match value {
                "never" => Some(Crash::Never),
                "always" => Some(Crash::Always),
                "flap" => Some(Crash::Flap),
                _ => None,
            })?,
            unschedulable: read(environment, "LAB_UNSCHEDULABLE", |value| Some(!matches!(value, "0" | "false")))?,
            value: environment.get("LAB_VALUE").cloned(),
            run_time: read(environment, "LAB_RUN_SECONDS", seconds)?,
            exit_code: read(environment, "LAB_EXIT_CODE", |value| value.parse().ok())?,
            dependency: None,
        })
    }

    fn over(&self, base: Self) -> Self {
        Self {
            error_percent: self.error_percent.or(base.error_percent),
            grpc_error_percent: self.grpc_error_percent.or(base.grpc_error_percent),
            reset_percent: self.reset_percent.or(base.reset_percent),
            latency: self.latency.or(base.latency),
            start_delay: self.start_delay.or(base.start_delay),
            crash: self.crash.or(base.crash),
            unschedulable: self.unschedulable.or(base.unschedulable),
            value: self.value.clone().or(base.value),
            run_time: self.run_time.or(base.run_time),
            exit_code: self.exit_code.or(base.exit_code),
            dependency: self.dependency.clone().or(base.dependency),
        }
    }

    /// The answer to a pod's request number `serial`.
    pub(super) fn answer(&self, serial: u64) -> Answer {
        // Steps of 61 visit each of 100 slots once, and, being near the golden ratio, spread any share of them evenly.
        let mut slot = (serial % 100 * 61 % 100) as u8;
        for (percent, answer) in [
            (self.error_percent, Answer::Error),
            (self.grpc_error_percent, Answer::GrpcError),
            (self.reset_percent, Answer::Reset),
        ] {
            match slot.checked_sub(percent.unwrap_or(0)) {
                Some(rest) => slot = rest,
                None => return answer,
            }
        }
        Answer::Success
    }
}

/// A selection of pods in one namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Pods {
    namespace: String,
    image: Option<String>,
    labels: Labels,
}

impl Pods {
    pub fn in_namespace(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), image: None, labels: Labels::new() }
    }

    /// Only pods whose first container has exactly this image.
    pub fn image(self, image: &str) -> Self {
        Self { image: Some(image.to_owned()), ..self }
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    fn contains(&self, pod: &Identity) -> bool {
        self.namespace == pod.namespace
            && self.image.as_ref().is_none_or(|image| *image == pod.image)
            && selects(&self.labels, &pod.labels)
    }
}

/// Later ones win.
#[derive(Default)]
pub(super) struct Overrides(Vec<(Pods, Behaviour)>);

impl Overrides {
    pub fn set(&mut self, pods: Pods, behaviour: Behaviour) {
        self.0.retain(|(earlier, _)| *earlier != pods);
        self.0.push((pods, behaviour));
    }

    pub fn clear(&mut self, namespace: &str) {
        self.0.retain(|(pods, _)| pods.namespace != namespace);
    }

    pub fn apply(&self, pod: &Identity, own: &Behaviour) -> Behaviour {
        self.0.iter().filter(|(pods, _)| pods.contains(pod)).fold(own.clone(), |base, (_, change)| change.over(base))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_hundred_requests_have_the_exact_shares() {
        let behaviour = Behaviour::new().errors(7).grpc_errors(20).resets(1);
        let count = |answer| (33..133).filter(|&serial| behaviour.answer(serial) == answer).count();
        assert_eq!([Answer::Error, Answer::GrpcError, Answer::Reset, Answer::Success].map(count), [7, 20, 1, 72]);
    }

    #[test]
    fn an_override_changes_only_what_it_sets_and_only_where_it_selects() {
        let pod = |namespace: &str, image: &str| Identity {
            namespace: namespace.into(),
            image: image.into(),
            ..Identity::default()
        };
        let own = Behaviour::new().value("kept").errors(1);
        let mut overrides = Overrides::default();
        overrides.set(Pods::in_namespace("a").image("v2"), Behaviour::new().errors(50));
        assert_eq!(overrides.apply(&pod("a", "v2"), &own), own.clone().errors(50));
        assert_eq!(overrides.apply(&pod("a", "v1"), &own), own);
        assert_eq!(overrides.apply(&pod("b", "v2"), &own), own);
    }

    #[test]
    fn a_senseless_variable_is_refused() {
        let environment = Labels::from([("LAB_ERROR_PERCENT".into(), "half".into())]);
        assert!(Behaviour::from_environment(&environment).is_err());
    }
}
