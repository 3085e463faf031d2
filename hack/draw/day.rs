//! Where a day's GPU time went, in each case.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use serde::Deserialize;

use crate::style::{self, AMBER, Area, BLUE, GREY, LEGEND_HEIGHT, RED, WIDTH};

const HEIGHT: u32 = 420;
const ROW_HEIGHT: i32 = 27;
const BAR_LEFT: i32 = 215;
const BAR_WIDTH: f64 = 590.0;
const PARTS: [(RGBAColor, &str); 4] =
    [(BLUE, "Useful GPU time"), (RED, "Lost work"), (AMBER, "Saving and loading"), (GREY, "Idle")];

#[derive(Deserialize)]
pub struct Day {
    outcomes: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    setup: String,
    checkpoint_minutes: f64,
    useful_gpu_hours: f64,
    lost_gpu_hours: f64,
    saving_and_loading_gpu_hours: f64,
    unused_gpu_hours: f64,
    empty_gpu_hours: f64,
    unwanted_gpu_hours: f64,
}

impl Outcome {
    /// In the order of `PARTS`.
    fn hours(&self) -> [f64; 4] {
        let idle = self.unused_gpu_hours + self.empty_gpu_hours + self.unwanted_gpu_hours;
        [self.useful_gpu_hours, self.lost_gpu_hours, self.saving_and_loading_gpu_hours, idle]
    }
}

pub fn draw(day: &Day, path: &Path) -> Result<()> {
    let picture = SVGBackend::new(path, (WIDTH, HEIGHT + LEGEND_HEIGHT)).into_drawing_area();
    let (charts, legend) = picture.split_vertically(HEIGHT);
    let groups: Vec<&[Outcome]> =
        day.outcomes.chunk_by(|a, b| a.checkpoint_minutes == b.checkpoint_minutes).collect();
    for (area, outcomes) in charts.split_evenly((groups.len(), 1)).iter().zip(groups) {
        draw_bars(area, outcomes)?;
    }
    style::draw_legend(&legend, &PARTS)?;
    Ok(picture.present()?)
}

/// Each bar is the whole day, and ends with its useful time as a multiple of the first bar's.
fn draw_bars(area: &Area, outcomes: &[Outcome]) -> Result<()> {
    let Some(built_in) = outcomes.first() else { return Ok(()) };
    let title = format!("A checkpoint every {} minutes", built_in.checkpoint_minutes);
    area.draw(&Text::new(title, (BAR_LEFT, 8), style::title()))?;
    for (row, outcome) in (0..).zip(outcomes) {
        let middle = 46 + row * ROW_HEIGHT;
        let whole_day: f64 = outcome.hours().iter().sum();
        let edge = |hours: f64| BAR_LEFT + (BAR_WIDTH * hours / whole_day).round() as i32;
        let mut before = 0.0;
        for (hours, (colour, _)) in outcome.hours().into_iter().zip(PARTS) {
            let corners = [(edge(before), middle - 10), (edge(before + hours), middle + 10)];
            area.draw(&Rectangle::new(corners, colour.filled()))?;
            before += hours;
        }
        let times = format!("{:.2} ×", outcome.useful_gpu_hours / built_in.useful_gpu_hours);
        area.draw(&Text::new(times, (edge(whole_day) + 10, middle), style::text(HPos::Left)))?;
        let name = outcome.setup.as_str();
        area.draw(&Text::new(name, (BAR_LEFT - 10, middle), style::text(HPos::Right)))?;
    }
    Ok(())
}
