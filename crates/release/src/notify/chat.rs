//! Formats notifications for chat services. Users' text goes only into fields where the service does not parse
//! mentions, and is escaped there too.

use serde_json::{Value, json};

use super::Notice;
use tidegate_api::Milestone;

/// The most bytes of one fact once it is escaped. Discord's limit for a field, 1,024 characters, is the tightest; five
/// facts and a title also stay under its 6,000 for a message, Teams' 28 KB and Google Chat's 32 KB.
const MAX_FACT: usize = 1000;

/// Slack's limit for a header.
const MAX_TITLE: usize = 150;

const MAX_NAMED: usize = 20;

type Escape = fn(char) -> String;

pub fn slack(notice: &Notice) -> Value {
    let plain = |text: String| json!({"type": "plain_text", "text": text, "emoji": false});
    let title = title(notice, entity);
    let header = json!({"type": "header", "text": plain(title.clone())});
    let sections = facts(notice, entity).map(|(name, fact)| {
        let text = plain(format!("{name}: {fact}"));
        json!({"type": "section", "text": text})
    });
    json!({"text": title, "mrkdwn": false, "blocks": Value::from_iter([header].into_iter().chain(sections))})
}

/// For a workflow that starts "when a Teams webhook request is received". A TextRun, unlike a TextBlock or a FactSet,
/// takes no Markdown.
pub fn teams(notice: &Notice) -> Value {
    let line = |runs: Value| json!({"type": "RichTextBlock", "inlines": runs});
    let title = title(notice, lookalike);
    let (color, _) = colours(notice);
    let head = line(json!([{"type": "TextRun", "text": title, "weight": "Bolder", "size": "Medium", "color": color}]));
    let lines = facts(notice, lookalike).map(|(name, fact)| {
        let name = json!({"type": "TextRun", "text": format!("{name}: "), "weight": "Bolder"});
        line(json!([name, {"type": "TextRun", "text": fact}]))
    });
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": Value::from_iter([head].into_iter().chain(lines)),
    });
    let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
    json!({"type": "message", "attachments": [attachment]})
}

pub fn discord(notice: &Notice) -> Value {
    let fields = Value::from_iter(facts(notice, backslash).map(|(name, fact)| json!({"name": name, "value": fact})));
    let embed = json!({"title": title(notice, String::from), "color": colours(notice).1, "fields": fields});
    json!({"embeds": [embed], "allowed_mentions": {"parse": []}})
}

/// Only a message's `text` can mention anyone, and this has none. A card's text is HTML.
pub fn google(notice: &Notice) -> Value {
    let widget =
        |(name, fact): (&str, String)| json!({"decoratedText": {"topLabel": name, "text": fact, "wrapText": true}});
    let title = title(notice, entity);
    let widgets = Value::from_iter(facts(notice, entity).map(widget));
    let card = json!({"header": {"title": title}, "sections": [{"widgets": widgets}]});
    json!({"fallbackText": title, "cardsV2": [{"cardId": "release", "card": card}]})
}

/// The milestone's colour, as an Adaptive Cards name and as RGB.
fn colours(notice: &Notice) -> (&'static str, u32) {
    match notice.milestone {
        Milestone::Started => ("Accent", 0x2f6fde),
        Milestone::WaitingForApproval => ("Warning", 0xe0a100),
        Milestone::Promoted => ("Good", 0x2e9e5b),
        Milestone::RolledBack => ("Attention", 0xd93b3b),
    }
}

fn title(notice: &Notice, escape: Escape) -> String {
    fit(&notice.title(), MAX_TITLE, escape)
}

/// Services refuse an empty text, so a fact that has none is left out.
fn facts(notice: &Notice, escape: Escape) -> impl Iterator<Item = (&'static str, String)> {
    let facts = [
        ("Version", listed(if notice.images.is_empty() { &notice.paths } else { &notice.images })),
        ("Fleet", notice.origin.fleet.clone().unwrap_or_default()),
        ("Wave", notice.wave.clone().unwrap_or_default()),
        ("Clusters", listed(&notice.clusters)),
        ("Cause", notice.cause.message.clone()),
    ];
    facts
        .map(|(name, fact)| (name, fit(&fact, MAX_FACT, escape)))
        .into_iter()
        .filter(|(_, fact)| !fact.trim().is_empty())
}

fn listed(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMED) {
        Some((named, more)) if !more.is_empty() => format!("{} and {} more", named.join(", "), more.len()),
        _ => names.join(", "),
    }
}

/// `text` on one line, escaped, in at most `max` bytes. It is never cut inside an escape.
pub fn fit(text: &str, max: usize, escape: Escape) -> String {
    let mut fitted = String::new();
    for piece in text.chars().map(|letter| escape(if tidegate_api::is_unprintable(letter) { ' ' } else { letter })) {
        if fitted.len() + piece.len() > max - '…'.len_utf8() {
            fitted.push('…');
            break;
        }
        fitted += &piece;
    }
    fitted
}

fn entity(letter: char) -> String {
    match letter {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        _ => letter.into(),
    }
}

/// Replaces `<` and `{` with similar characters. A card has no escape syntax, but a workflow turns `<at>` into a
/// mention, and Teams evaluates `{{DATE()}}`.
fn lookalike(letter: char) -> String {
    match letter {
        '<' => '＜',
        '{' => '｛',
        _ => letter,
    }
    .into()
}

/// With its colon escaped, a URL is not made a link either.
fn backslash(letter: char) -> String {
    if r"\*_~`|[]()<>#-@:".contains(letter) { format!("\\{letter}") } else { letter.into() }
}

#[cfg(test)]
mod tests {
    use super::{super::notice::example, *};
    use tidegate_api::object::json::{items, text};

    const HOSTILE_TEXT: &str =
        "<!channel> <at>a</at> <users/all> @everyone [a](http://b) *c* &lt; {{DATE(x)}}\n\u{202e}";

    #[test]
    fn users_text_mentions_nobody_and_is_not_markup() {
        let notice = example(HOSTILE_TEXT);
        let entities = "&lt;!channel&gt; &lt;at&gt;a&lt;/at&gt; &lt;users/all&gt; @everyone [a](http://b) *c* &amp;lt; \
                        {{DATE(x)}}  ";
        let message = slack(&notice);
        assert!(items(&message["blocks"]).iter().all(|block| block["text"]["type"] == "plain_text"));
        assert_eq!(message["text"], "Release 7 is being rolled back: team/shop");
        assert_eq!(message["blocks"][5]["text"]["text"], format!("Cause: {entities}"));

        let message = google(&notice);
        let widgets = &message["cardsV2"][0]["card"]["sections"][0]["widgets"];
        assert_eq!((&message["text"], text(&widgets[4]["decoratedText"]["text"])), (&Value::Null, entities));

        let message = teams(&notice);
        let body = items(&message["attachments"][0]["content"]["body"]);
        assert!(body.iter().flat_map(|line| items(&line["inlines"])).all(|run| run["type"] == "TextRun"));
        let cause = text(&body[5]["inlines"][1]["text"]);
        assert!(cause.contains("channel") && !cause.contains(['<', '{', '\n']), "{cause}");

        let message = discord(&notice);
        assert_eq!((&message["allowed_mentions"], &message["content"]), (&json!({"parse": []}), &Value::Null));
        let cause = text(&message["embeds"][0]["fields"][4]["value"]);
        assert!(cause.contains(r"\@everyone \[a\]\(http\://b\) \*c\*"), "{cause}");
    }

    #[test]
    fn the_largest_notice_is_within_every_services_limits() {
        for filler in ["&", "\\", "\"", "<", "x", "🦀"] {
            let mut notice = example(&filler.repeat(5000));
            notice.origin.name = "n".repeat(253);
            notice.origin.fleet = Some(filler.repeat(5000));
            notice.clusters = vec!["c".repeat(253); 500];
            let length = |value: &Value| text(value).encode_utf16().count();

            let message = slack(&notice);
            let lengths = Vec::from_iter(items(&message["blocks"]).iter().map(|block| length(&block["text"]["text"])));
            assert!(lengths[0] <= 150 && lengths.iter().all(|length| (1..=3000).contains(length)), "{lengths:?}");
            let embed = &discord(&notice)["embeds"][0];
            let fields = || items(&embed["fields"]).iter();
            assert!(length(&embed["title"]) <= 256 && fields().all(|field| length(&field["value"]) <= 1024));
            let total: usize = fields().map(|field| length(&field["name"]) + length(&field["value"])).sum();
            assert!(total + length(&embed["title"]) <= 6000);
            assert!(teams(&notice).to_string().len() < 28_000 && google(&notice).to_string().len() < 32_000);
        }
    }

    #[test]
    fn what_does_not_fit_is_cut_cleanly_and_what_is_empty_is_left_out() {
        assert_eq!(fit("a&&&", 12, entity), "a&amp;…");
        assert!(listed(&vec!["c".to_owned(); 50]).ends_with("c and 30 more"));
        assert_eq!(Vec::from_iter(facts(&example("\n"), entity).map(|(name, _)| name)), ["Fleet", "Clusters"]);
    }
}
