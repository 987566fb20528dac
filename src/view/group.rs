//! Renders the view of a group: its Rollouts by waves.

use crate::{
    hub::group::GroupSnapshot,
    terminal::text::{Line, Tone, table},
};
use tidegate_api::{GroupStatus, WaveProgress, WaveSummary};

/// The waves that any of the Rollouts has clusters in, in order.
pub fn wave_names(status: &GroupStatus) -> Vec<&str> {
    let mut names: Vec<&str> = Vec::new();
    for rollout in &status.rollouts {
        let mut next = 0;
        for wave in &rollout.waves {
            let at = names.iter().position(|name| *name == wave.name).unwrap_or_else(|| {
                names.insert(next, &wave.name);
                next
            });
            next = at + 1;
        }
    }
    names
}

pub fn render(group: &GroupSnapshot, columns: usize) -> Vec<Line> {
    let status = &group.status;
    let number = status.release.as_ref().map(|release| format!("  release {}", release.number));
    let title = Line::new(Tone::Strong, group.id().name).add(Tone::of(status.phase), format!("  {:?}", status.phase));
    let mut lines = vec![title.add(Tone::Plain, number.unwrap_or_default())];
    if let Some(why) = group.no_controller() {
        lines.extend(Line::new(Tone::Bad, "out of date  ").flow(Tone::Bad, why, columns));
    }
    lines.extend(Line::default().flow(Tone::Plain, &status.message, columns));
    let Some(spec) = &status.accepted else { return lines };

    let waves = wave_names(status);
    let or_dash = |text: &str| Line::plain(if text.is_empty() { "-" } else { text });
    let rows = spec.rollouts.iter().map(|entry| {
        let part = status.release.as_ref().and_then(|release| release.part(&entry.name));
        let own = status.rollout(&entry.name).map_or(&[][..], |rollout| &rollout.waves);
        let cells = waves.iter().map(|name| own.iter().find(|wave| wave.name == *name).map_or(or_dash(""), cell));
        let change = part.map_or("", |part| &part.change);
        [Line::plain(&entry.name), or_dash(&entry.after.join(", ")), or_dash(change)].into_iter().chain(cells).collect()
    });
    lines.push(Line::default());
    lines.extend(table(&[&["ROLLOUT", "AFTER", "CHANGE"], &waves[..]].concat(), rows.collect()));

    let busy = group.rollouts.iter().filter(|one| one.status.condition("Ready").is_some_and(|ready| !ready.holds()));
    let busy = Vec::from_iter(busy.filter(|one| !status.message.contains(&one.status.message)));
    lines.extend((!busy.is_empty()).then(Line::default));
    for rollout in busy {
        let name = Line::new(Tone::Strong, format!("{}  ", rollout.name()));
        lines.extend(name.flow(Tone::Plain, &rollout.status.message, columns));
    }
    lines
}

fn cell(wave: &WaveSummary) -> Line {
    let tone = match wave.state {
        WaveProgress::Canary | WaveProgress::Promoting => Tone::Busy,
        WaveProgress::Promoted => Tone::Good,
        WaveProgress::RollingBack | WaveProgress::RolledBack => Tone::Bad,
        WaveProgress::Kept => Tone::Warning,
        WaveProgress::Waiting => Tone::Plain,
        WaveProgress::Unchanged => Tone::Faint,
    };
    Line::new(tone, wave.describe())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        hub::group::tests::{AT, example},
        terminal::text,
    };

    #[test]
    fn a_group_shows_its_rollouts_by_waves() {
        let part = json!({"rollout": "web", "first": 1, "last": 1, "change": "web:v2"});
        let waves = json!([{"name": "pilot", "state": "Promoted"}, {"name": "rest", "state": "Canary", "weight": 25}]);
        let status = json!({
            "phase": "Progressing",
            "message": "web is at 25% in wave rest",
            "accepted": {"rollouts": [{"name": "api"}, {"name": "web", "after": ["api"]}]},
            "release": {"number": 3, "state": "Open", "openedAt": AT, "parts": [part]},
            "rollouts": [{"name": "api", "waves": [{"name": "rest", "state": "Unchanged"}]}, {"name": "web", "waves": waves}],
        });
        let expected = "\
group/shop  Progressing  release 3
web is at 25% in wave rest

ROLLOUT  AFTER  CHANGE  pilot     rest
api      -      -       -         Unchanged
web      api    web:v2  Promoted  25%
";
        assert_eq!(text::paint(&render(&example(status, &[]), 100), false), expected);
    }
}
