//! Prints a check's findings as text, JSON or GitHub annotations.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::finding::Finding;
use crate::terminal::{self, BOLD, Page, RED, visible};

/// The form in which `check` prints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckFormat {
    /// A line for each finding.
    Text,
    /// One object, for programs.
    Json,
    /// Workflow commands, which GitHub Actions shows beside the lines of a pull request.
    Github,
}

impl CheckFormat {
    pub(super) fn print(
        self,
        pools: &BTreeSet<String>,
        errors: &BTreeSet<Finding>,
    ) -> anyhow::Result<()> {
        if self == Self::Json {
            let findings = Value::from_iter(errors.iter().map(to_json));
            let all = json!({"passed": errors.is_empty(), "pools": pools, "findings": findings});
            return terminal::print(&format!("{all:#}\n")).map(drop);
        }
        let mut page = Page::default();
        for finding in errors {
            match self {
                Self::Github => page.line(terminal::PLAIN, annotation(finding)),
                _ => page.line(RED, format!("error: {finding}")),
            }
        }
        let names = Vec::from_iter(pools.iter().map(String::as_str)).join(", ");
        let names = if names.is_empty() { names } else { format!(" ({names})") };
        let [pools, errors] = [(pools.len(), "pool"), (errors.len(), "error")].map(count);
        page.line(BOLD, format!("Checked {pools}{names}: {errors}."));
        page.print().map(drop)
    }
}

fn count((number, noun): (usize, &str)) -> String {
    match number {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{number} {noun}s"),
    }
}

fn to_json(finding: &Finding) -> Value {
    let Finding { place, object, field, cause } = finding;
    let text = |text: &String| if text.is_empty() { Value::Null } else { json!(text) };
    json!({
        "file": place.as_ref().map(|place| &place.file),
        "line": place.as_ref().and_then(|place| place.line),
        "object": text(object),
        "field": text(field),
        "message": cause,
    })
}

/// The runner's log shows only the message, so that repeats the place.
fn annotation(finding: &Finding) -> String {
    let escape = |text: &str| visible(text).replace('%', "%25");
    let property = |text: &str| escape(text).replace(':', "%3A").replace(',', "%2C");
    let mut properties = Vec::new();
    if let Some(place) = finding.place.as_ref().filter(|place| place.file != "<stdin>") {
        properties.push(format!("file={}", property(place.file.trim_start_matches("./"))));
        properties.extend(place.line.map(|line| format!("line={line}")));
    }
    properties.push("title=machinist check".to_owned());
    format!("::error {}::{}", properties.join(","), escape(&finding.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_cannot_end_an_annotation_or_start_a_command() {
        let finding = Finding::in_file("./a,b::c.yaml", Some(3), "100%0A\n::stop-commands::x");
        assert_eq!(
            annotation(&finding),
            "::error file=a%2Cb%3A%3Ac.yaml,line=3,title=machinist check::\
             ./a,b::c.yaml:3: 100%250A\\n::stop-commands::x"
        );
    }
}
