//! Which series to read: `--namespace` and `--selector`, as PromQL.

use std::fmt;
use std::str::FromStr;

use clap::Args;
use itertools::Itertools;
use serde_json::Value;

use crate::cli::options;
use crate::client::prometheus::Labels;

/// The labels that rayquota gives its counters. All others come from how they were scraped.
pub const OWN_LABELS: [&str; 5] = ["cluster_queue", "namespace", "flavor", "role", "resource"];
/// Without `honor_labels`, Prometheus puts this before a label that the target has too.
const EXPORTED: &str = "exported_";

#[derive(Args)]
pub struct Scope {
    /// Only these namespaces; several may be given, with commas [default: all]
    #[arg(long, short, value_delimiter = ',', value_parser = options::namespace)]
    namespace: Vec<String>,
    /// Only series with these labels, such as cluster=prod; also takes !=, =~ and !~
    #[arg(long, short = 'l', value_name = "LABEL=VALUE,...")]
    selector: Vec<Selector>,
}

impl Scope {
    pub fn is_narrowed(&self) -> bool {
        !self.namespace.is_empty() || !self.selector.is_empty()
    }

    /// Only a leader that is counting usage has this series.
    pub fn leaders(&self) -> String {
        let matchers = self.matchers().filter(|matcher| !is_own(&matcher.label));
        format!("rayquota_leader_since_seconds{{{}}}", matchers.format(","))
    }

    /// Joins what `query` makes of each series selector that the counter needs.
    pub fn query(&self, counter: &str, query: impl Fn(&str) -> String) -> String {
        let matchers: String = self.matchers().map(|matcher| format!("{matcher},")).collect();
        if self.namespace.is_empty() {
            return query(&format!("{counter}{{{matchers}}}"));
        }
        let names = self.namespace.join("|");
        let as_given =
            format!(r#"{counter}{{{matchers}namespace=~"{names}",{EXPORTED}namespace=""}}"#);
        let renamed = format!(r#"{counter}{{{matchers}{EXPORTED}namespace=~"{names}"}}"#);
        format!("({}) or ({})", query(&as_given), query(&renamed))
    }

    fn matchers(&self) -> impl Iterator<Item = &Matcher> {
        self.selector.iter().flat_map(|selector| &selector.0)
    }
}

pub fn is_own(label: &str) -> bool {
    OWN_LABELS.contains(&label.strip_prefix(EXPORTED).unwrap_or(label))
}

/// The value that rayquota gave one of its own labels.
pub fn own_value<'a>(labels: &'a Labels, name: &str) -> &'a str {
    let value = labels.get(&format!("{EXPORTED}{name}")).or(labels.get(name));
    value.map_or("", String::as_str)
}

#[derive(Clone)]
struct Selector(Vec<Matcher>);

#[derive(Clone)]
struct Matcher {
    label: String,
    operator: &'static str,
    value: String,
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // PromQL reads a JSON string as JSON does, so the value stays text.
        write!(f, "{}{}{}", self.label, self.operator, Value::from(self.value.as_str()))
    }
}

impl FromStr for Selector {
    type Err = &'static str;

    /// Takes kubectl's `a=b,c!=d`, and PromQL's `{a="b", c=~"d|e"}`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let mut rest =
            text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
        let mut matchers = Vec::new();
        while matchers.is_empty() || !rest.trim().is_empty() {
            let (matcher, after) = first_matcher(rest).ok_or(
                r#"expected labels such as cluster=prod, or cluster=~"eu-.*",env!="test""#,
            )?;
            matchers.push(matcher);
            rest = after;
        }
        Ok(Self(matchers))
    }
}

/// The matcher that `text` begins with, and what follows its comma.
fn first_matcher(text: &str) -> Option<(Matcher, &str)> {
    let (label, rest) = text.split_at(text.find(['=', '!'])?);
    let label = label.trim();
    let is_name = label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name || label.chars().next()?.is_ascii_digit() {
        return None;
    }
    let typed = ["=~", "!~", "!=", "==", "="].into_iter().find(|typed| rest.starts_with(typed))?;
    let (value, rest) = first_value(rest[typed.len()..].trim_start())?;
    let operator = if typed == "==" { "=" } else { typed };
    let rest = match rest.trim_start() {
        "" => "",
        more => more.strip_prefix(',')?,
    };
    Some((Matcher { label: label.to_owned(), operator, value }, rest))
}

fn first_value(text: &str) -> Option<(String, &str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter();
        let value = strings.next()?.ok()?;
        return Some((value, &text[strings.byte_offset()..]));
    }
    if let Some(quoted) = text.strip_prefix('\'') {
        return quoted.split_once('\'').map(|(value, rest)| (value.to_owned(), rest));
    }
    let (value, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
    Some((value.trim().to_owned(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        Some(text.parse::<Selector>().ok()?.0.iter().join(","))
    }

    #[test]
    fn a_selector_is_read_in_either_style_and_its_values_stay_text() {
        for text in [r#"a=b,c!=d"#, r#"{a="b", c != 'd',}"#, r#" a == b , c!="d" "#] {
            assert_eq!(read(text).unwrap(), r#"a="b",c!="d""#, "{text}");
        }
        assert_eq!(read(r#"a=~"x{1,2}\\.""#).unwrap(), r#"a=~"x{1,2}\\.""#);
        assert_eq!(read(r#"a=b"} or up{c="d"#).unwrap(), r#"a="b\"} or up{c=\"d""#);
        for text in ["", "{}", "a", "=b", "a.b=c", "1a=b", "a!b", r#"a="b"c"#, r#"a="b"#, "a=b,,"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
