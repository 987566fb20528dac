use super::*;

const STEPS: [i64; 6] = [-86_400, -120, -15, 15, 120, 86_400];

impl World {
    /// A controller that is running measures the step. One that starts after it can't.
    fn step_clock(&mut self, seconds: i64, is_measured: bool) -> &mut World {
        self.now += SignedDuration::from_secs(seconds);
        if is_measured {
            self.seen.clock_step = SignedDuration::from_secs(seconds);
            return self;
        }
        self.restart()
    }
}

fn each_step(check: impl Fn(i64, bool)) {
    STEPS.into_iter().for_each(|step| [true, false].into_iter().for_each(|is_measured| check(step, is_measured)));
}

#[test]
fn a_step_of_the_clock_neither_shortens_nor_stops_a_step_or_a_bake() {
    let mut timed = steps(json!([{"weight": 10}, {"weight": 20, "durationSeconds": 90}, {"weight": 50}]));
    merge(&mut timed, &json!({"trafficAnalysis": {"checkIntervalSeconds": 30}, "waves": [{"bakeSeconds": 60}]}));
    for (from, wait, to) in [("v1+10", 3, "v1+20"), ("v1+20", 40, "v1+50"), ("v1+50", 40, "v2")] {
        let mut start = World::releasing(timed.clone());
        let usual = start.until(from).run(wait).clone().seconds_until(to);
        each_step(|step, is_measured| {
            let taken = start.clone().step_clock(step, is_measured).seconds_until(to);
            // The time since the last save may be lost, once.
            let allowed = usual - 2..=usual + 12;
            assert!(allowed.contains(&taken), "{from}, step {step}, {is_measured}: {taken} s for {usual} s");
        });
    }
}

#[test]
fn a_step_of_the_clock_delays_no_rollback() {
    let causes: [(Act, i64); 3] = [
        (|world| _ = world.fire_alert(), 1),
        (|world| world.value = 9.0, INTERVAL + 2),
        (|world| _ = world.apply("v1"), 5),
    ];
    for (case, (cause, limit)) in causes.into_iter().enumerate() {
        each_step(|step, is_measured| {
            let mut world = World::releasing(json!({"waves": [{"bakeSeconds": 3600}]}));
            cause(world.until("v1+10").run(3).step_clock(step, is_measured));
            let taken = world.seconds_until("v1+0 v1+0 Roll");
            assert!(taken <= limit, "cause {case}, step {step}, {is_measured}: {taken} s");
        });
    }
}

#[test]
fn an_alert_soon_after_a_success_rolls_it_back_across_a_step_of_the_clock() {
    each_step(|step, is_measured| {
        let mut world = World::releasing(json!({}));
        world.until("v2+0 v2+0 Succeeded").run(5).step_clock(step, is_measured).fire_alert();
        // To a new controller, a day's step forward is a day of downtime.
        let is_over = !is_measured && step > 600;
        assert_eq!(world.after(1).starts_with("v2+0 v2+0"), is_over, "step {step}, {is_measured}");
    });
}

#[test]
fn a_step_of_the_clock_neither_ends_nor_stops_the_timeout_of_a_restart() {
    for step in STEPS {
        let mut world = World::adopted(json!({"rolloutTimeoutSeconds": 100}));
        world.member("a").is_rolling = true;
        world.give(Verb::Restart).run(5).step_clock(step, true);
        assert_eq!(world.run(80).condition("RestartStopped"), None, "step {step}");
        assert!(world.run(40).condition("RestartStopped").is_some(), "step {step}");
    }
}

#[test]
fn a_step_of_the_clock_moves_the_start_of_a_rate_limit_and_of_a_burst() {
    let mut world = World::releasing(json!({}));
    let now = world.until("v1+10").now;
    let release = world.status.release.as_mut().unwrap();
    release.progress.rate_limited_since = Some(now);
    release.comparison.get_or_insert_default().spells.entry("errors".into()).or_default().latest = Some(now);
    let step = SignedDuration::from_hours(7);
    crate::decide::clock_steps::shift(&mut world.status, step);
    let release = world.status.release.unwrap();
    let times = [release.progress.rate_limited_since, release.comparison.unwrap().spells["errors"].latest];
    assert_eq!(times, [Some(now + step); 2]);
}
