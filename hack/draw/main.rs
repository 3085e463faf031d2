//! Draws the manual's pictures from recorded runs: `draw RUNS_FOLDER OUTPUT_FOLDER`.

mod day;
mod stories;
mod style;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [runs, output] = arguments.as_slice() else {
        bail!("usage: draw RUNS_FOLDER OUTPUT_FOLDER");
    };
    stories::draw_lives(&read(&runs.join("life.json"))?, &output.join("quota.svg"))?;
    let giving_way = read(&runs.join("giving-way.json"))?;
    stories::draw_giving_way(&giving_way, &output.join("giving-way.svg"))?;
    day::draw(&read(&runs.join("day-1.json"))?, &output.join("day.svg"))
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let context = || format!("cannot read {}", path.display());
    serde_json::from_slice(&std::fs::read(path).with_context(context)?).with_context(context)
}
