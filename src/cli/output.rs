//! Writing to the terminal. Names and messages come from users, so control characters are escaped.

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::ValueEnum;
use serde_json::{Value, json};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Yaml,
}

pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.to_owned();
    }
    let escape = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

pub fn complain(level: &str, message: &str) {
    writeln!(io::stderr(), "{level}: {}", printable(message)).ok();
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Progress goes to standard error, so that standard output holds only results.
pub fn inform(message: &str) {
    writeln!(io::stderr(), "{}", printable(message)).ok();
}

/// Prints a program's own output. A terminal gets the colours and line ends, and no other command.
pub fn relay(text: &str) -> anyhow::Result<()> {
    if io::stdout().is_terminal() { say(&tamed(text)) } else { say(text) }
}

fn tamed(text: &str) -> String {
    let mut tamed = String::new();
    for (index, c) in text.char_indices() {
        if matches!(c, '\n' | '\r' | '\t') || starts_with_colour(&text[index..]) {
            tamed.push(c);
        } else {
            tamed.push_str(&printable(&c.to_string()));
        }
    }
    tamed
}

fn starts_with_colour(text: &str) -> bool {
    let Some(code) = text.strip_prefix("\x1b[") else { return false };
    code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m')
}

/// Prints `data` in the chosen format, or what `for_people` makes for a table.
pub fn print(
    format: Format,
    data: &Value,
    for_people: impl FnOnce() -> String,
) -> anyhow::Result<()> {
    say(&render(format, data, for_people)?)
}

pub fn render(
    format: Format,
    data: &Value,
    for_people: impl FnOnce() -> String,
) -> anyhow::Result<String> {
    Ok(match format {
        Format::Table => for_people(),
        Format::Json => format!("{data:#}\n"),
        Format::Yaml => serde_saphyr::to_string(data)?,
    })
}

/// Prints a v1 List as JSON, or else as YAML, with only one of its items in memory at a time.
pub fn print_list(format: Format, items: impl Iterator<Item = Value>) -> anyhow::Result<()> {
    let mut items = items.peekable();
    if items.peek().is_none() {
        return print(
            format,
            &json!({"apiVersion": "v1", "kind": "List", "items": []}),
            String::new,
        );
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if format == Format::Json {
        write!(out, "{{\n  \"apiVersion\": \"v1\",\n  \"items\": [")?;
        for (index, item) in items.enumerate() {
            let text = format!("\n{item:#}").replace('\n', "\n    ");
            write!(out, "{}{text}", if index == 0 { "" } else { "," })?;
        }
        writeln!(out, "\n  ],\n  \"kind\": \"List\"\n}}")?;
    } else {
        writeln!(out, "apiVersion: v1\nitems:")?;
        for item in items {
            write!(out, "{}", serde_saphyr::to_string(&json!([item]))?)?;
        }
        writeln!(out, "kind: List")?;
    }
    Ok(out.flush()?)
}

pub fn say(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// Makes good news green and bad news red, on a terminal and unless `NO_COLOR` is set.
pub fn coloured(text: &str, is_good: bool) -> String {
    if io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    {
        format!("\x1b[{}m{text}\x1b[0m", if is_good { 32 } else { 31 })
    } else {
        text.to_owned()
    }
}

pub fn row<const N: usize>(cells: [&dyn ToString; N]) -> Vec<String> {
    cells.iter().map(|cell| cell.to_string()).collect()
}

pub fn header(names: &str) -> Vec<String> {
    names.split('|').map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_keeps_its_colours_and_cannot_command_the_terminal() {
        assert_eq!(
            super::tamed("\x1b[1;31mred\t\x1b]0;title\x07\n"),
            "\x1b[1;31mred\t\\u{1b}]0;title\\u{7}\n"
        );
    }
}
