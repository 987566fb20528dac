//! `status`: prints the view of a rollout or a group, once or as it changes.

use anyhow::Result;
use serde_json::Value;

use crate::{
    hub::{
        Hub,
        group::GroupSnapshot,
        liveness,
        target::{self, Named, Target, Update},
    },
    terminal::{
        output::{self, Format},
        text::{self, Line, Tone},
    },
    view,
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Keep showing it as it changes, until Ctrl-C or until the Rollout is deleted
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(hub: &Hub, options: &Options, format: Option<Format>) -> Result<()> {
    let mut rollout = match options.target.resolve(hub).await? {
        Named::Rollout(rollout) => liveness::checked(hub, rollout).await,
        Named::Group(group) => return show_group(hub, group.checked(hub).await, options.watch, format).await,
    };
    if format.is_some() {
        super::bulk::warn_of_no_controller(&rollout.no_controller);
    }
    if !options.watch {
        return output::show(format, &rollout.object, &view::render(&rollout, output::columns()));
    }
    // The terminal's modes are left alone, so Ctrl-C needs no handler.
    let mut display = Display::default();
    let mut read_error = None;
    while display.update(view::render(&rollout, output::columns()), &rollout.object, read_error.take(), format)? {
        match target::next(hub, &rollout).await {
            Update::Seen(newer) => rollout = *newer,
            Update::TransientError(why) => read_error = Some(why),
            Update::Deleted => {
                output::remark(format!("Rollout {} was deleted", rollout.name()));
                break;
            }
        }
    }
    Ok(())
}

async fn show_group(hub: &Hub, mut group: GroupSnapshot, watch: bool, format: Option<Format>) -> Result<()> {
    if format.is_some() {
        super::bulk::warn_of_no_controller(group.no_controller());
    }
    if !watch {
        return output::show(format, &group.object, &view::group::render(&group, output::columns()));
    }
    let (mut display, mut read_error) = (Display::default(), None);
    while display.update(view::group::render(&group, output::columns()), &group.object, read_error.take(), format)? {
        match target::next_group(hub, &group).await {
            Update::Seen(newer) => group = *newer,
            Update::TransientError(why) => read_error = Some(why),
            Update::Deleted => {
                output::remark(format!("RolloutGroup {} was deleted", group.name()));
                break;
            }
        }
    }
    Ok(())
}

/// The output that was printed last.
#[derive(Default)]
struct Display {
    block: String,
    read_error: Option<String>,
}

impl Display {
    /// Prints the view if it has changed. Returns false once standard output is closed.
    fn update(
        &mut self,
        mut lines: Vec<Line>,
        object: &Value,
        read_error: Option<String>,
        format: Option<Format>,
    ) -> Result<bool> {
        let read_error = read_error.map(|why| format!("not up to date, and trying again: {why}"));
        if let (Some((columns, rows)), None) = (output::screen(), format) {
            let warning = read_error.iter().flat_map(|why| Line::default().flow(Tone::Warning, why, columns));
            lines.splice(..0, warning);
            let block = text::paint(&fit(lines, columns, rows), output::has_colour());
            return self.print(block, redraw);
        }
        if let Some(why) = read_error.as_ref()
            && read_error != self.read_error
        {
            output::remark(why);
        }
        self.read_error = read_error;
        let block = format.map_or_else(|| Ok(text::paint(&lines, false)), |format| format.encode(object))?;
        let separator = if format == Some(Format::Json) { "" } else { "---\n" };
        self.print(block, |old, new| if old.is_empty() { new.into() } else { format!("{separator}{new}") })
    }

    fn print(&mut self, block: String, transition: impl Fn(&str, &str) -> String) -> Result<bool> {
        let old = std::mem::replace(&mut self.block, block);
        if old == self.block { Ok(true) } else { output::print(&transition(&old, &self.block)) }
    }
}

/// Truncates the view to the screen, because the cursor can't move back over lines that have wrapped or scrolled off.
fn fit(mut lines: Vec<Line>, columns: usize, rows: usize) -> Vec<Line> {
    if lines.len() >= rows {
        let hidden = lines.drain(rows.saturating_sub(2)..).count();
        lines.push(Line::new(Tone::Faint, format!("{hidden} more lines; without --watch all are shown")));
    }
    lines.iter().map(|line| line.clip(columns)).collect()
}

/// Moves the cursor up over `old` and overwrites it line by line. Clearing the screen first would flicker.
fn redraw(old: &str, new: &str) -> String {
    let up = match old.lines().count() {
        0 => String::new(),
        count => format!("\x1b[{count}F"),
    };
    format!("{up}{}\x1b[J", new.lines().map(|line| format!("\x1b[2K{line}\n")).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_view_leaves_a_row_for_the_cursor() {
        let lines = fit(vec![Line::plain("cluster eu-1"); 9], 7, 4);
        assert_eq!(text::paint(&lines, false), "cluster\ncluster\n7 more\n");
    }

    #[test]
    fn a_shorter_view_erases_the_rest_of_the_last() {
        assert_eq!(redraw("a\nb\n", "c\n"), "\x1b[2F\x1b[2Kc\n\x1b[J");
    }
}
