//! Serves the page's files, which are compiled into the binary unchanged.

use axum::{Router, routing::get};
use http::header::CONTENT_TYPE;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "app.js",
    "base.css",
    "chart.js",
    "clusters.css",
    "clusters.js",
    "commands.js",
    "dialog.js",
    "dom.js",
    "filters.js",
    "groups.js",
    "icon.svg",
    "index.html",
    "keys.js",
    "overview.css",
    "overview.js",
    "parts.js",
    "rollout.css",
    "rollout.js",
    "waves.js",
];

pub fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(name, content)| {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            Some("svg") => (name, "image/svg+xml"),
            _ => (name, "text/javascript; charset=utf-8"),
        };
        routes.route(&format!("/{path}"), get(move || async move { ([(CONTENT_TYPE, kind)], content) }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_that_the_page_names_is_compiled_in() {
        let link = regex::Regex::new(r#"(?m)(?:^import [^;]* from|src=|href=) ?"([^"]+)""#).unwrap();
        let links = FILES.iter().flat_map(|(_, content)| link.captures_iter(content)).map(|found| found[1].to_owned());
        let mut named: Vec<String> = links.filter(|link| link.starts_with('.')).collect();
        named.push("./index.html".into());
        named.sort();
        named.dedup();
        assert_eq!(named, FILES.iter().map(|(name, _)| format!("./{name}")).collect::<Vec<_>>());
    }
}
