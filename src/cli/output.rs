//! Writing to the terminal. Names and messages come from users, so control characters are escaped.

use std::io::{self, Write};

use clap::ValueEnum;
use serde_json::Value;
use tabwriter::TabWriter;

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
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn complain(level: &str, message: &str) {
    writeln!(io::stderr(), "{level}: {}", printable(message)).ok();
}

pub fn table(rows: &[Vec<String>]) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3);
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| printable(cell)).collect();
        writeln!(writer, "{}", cells.join("\t")).ok();
    }
    let aligned = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Prints `data` in the chosen format, or what `for_people` makes for a table.
pub fn print(
    format: Format,
    data: &Value,
    for_people: impl FnOnce() -> String,
) -> anyhow::Result<()> {
    let text = match format {
        Format::Table => for_people(),
        Format::Json => format!("{data:#}\n"),
        Format::Yaml => serde_saphyr::to_string(data)?,
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
