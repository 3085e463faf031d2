//! One cluster's quota and pods over time.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use serde::Deserialize;

use crate::style::{self, AMBER, Area, BLUE, GREEN, GREY, INK, LEGEND_HEIGHT, RED, WIDTH};

const HEIGHT: u32 = 280;

#[derive(Deserialize)]
pub struct Lives {
    built_in: Story,
    rayquota: Story,
}

#[derive(Deserialize)]
pub struct Story {
    acts: Vec<(f64, String)>,
    /// Each holds from its second until the next one's.
    samples: Vec<(f64, Cpus)>,
}

#[derive(Clone, Copy, Deserialize)]
struct Cpus {
    reserved: f64,
    pods: f64,
    terminating: f64,
    rivals_pods: f64,
}

/// A part of the pods. The layers of a picture are stacked from the bottom.
type Layer = (RGBAColor, &'static str, fn(Cpus) -> f64);

pub fn draw_lives(lives: &Lives, path: &Path) -> Result<()> {
    let layers: [Layer; 2] = [
        (BLUE, "Pods that have quota", |cpus| cpus.pods.min(cpus.reserved)),
        (RED, "Pods that run without quota", |cpus| (cpus.pods - cpus.reserved).max(0.0)),
    ];
    let stories =
        [("Kueue's built-in integration", &lives.built_in), ("rayquota", &lives.rayquota)];
    draw(path, &stories, &layers, 5.0)
}

pub fn draw_giving_way(story: &Story, path: &Path) -> Result<()> {
    let layers: [Layer; 3] = [
        (BLUE, "Its pods", |cpus| cpus.pods - cpus.terminating),
        (AMBER, "Its pods that have notice", |cpus| cpus.terminating),
        (GREY, "The other job's pods", |cpus| cpus.rivals_pods),
    ];
    draw(path, &[("A cluster gives way, and grows back", story)], &layers, 9.0)
}

/// The stories stand side by side, on the same scales.
fn draw(path: &Path, stories: &[(&str, &Story)], layers: &[Layer], most_cpus: f64) -> Result<()> {
    let picture = SVGBackend::new(path, (WIDTH, HEIGHT + LEGEND_HEIGHT)).into_drawing_area();
    let (charts, legend) = picture.split_vertically(HEIGHT);
    let last_seconds = stories.iter().filter_map(|(_, story)| Some(story.samples.last()?.0));
    let end = last_seconds.fold(0.0, f64::max);
    for (area, (title, story)) in charts.split_evenly((1, stories.len())).iter().zip(stories) {
        draw_story(area, title, story, layers, (end, most_cpus))?;
    }
    let mut entries = vec![(GREEN, "Reserved quota")];
    entries.extend(layers.iter().map(|(colour, meaning, _)| (*colour, *meaning)));
    style::draw_legend(&legend, &entries)?;
    Ok(picture.present()?)
}

fn draw_story(
    area: &Area,
    title: &str,
    story: &Story,
    layers: &[Layer],
    (end, top): (f64, f64),
) -> Result<()> {
    let mut chart = ChartBuilder::on(area)
        .caption(title, style::title())
        .margin(10)
        .x_label_area_size(42)
        .y_label_area_size(42)
        .build_cartesian_2d(0.0..end, 0.0..top * 1.08)?;
    let whole = |number: &f64| format!("{number:.0}");
    chart
        .configure_mesh()
        .disable_mesh()
        .axis_style(INK)
        .label_style(style::text(HPos::Center))
        .x_labels(6)
        .y_labels(6)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .x_desc("Seconds")
        .y_desc("CPUs")
        .draw()?;

    let mut floors = vec![0.0; story.samples.len()];
    for (colour, _, height) in layers {
        let mut outline = steps(story, &floors);
        for (floor, (_, cpus)) in floors.iter_mut().zip(&story.samples) {
            *floor += height(*cpus);
        }
        outline.extend(steps(story, &floors).into_iter().rev());
        chart.draw_series([Polygon::new(outline, colour.filled())])?;
    }
    let reserved: Vec<f64> = story.samples.iter().map(|(_, cpus)| cpus.reserved).collect();
    chart.draw_series([PathElement::new(steps(story, &reserved), GREEN.stroke_width(3))])?;
    for (second, act) in &story.acts {
        chart.draw_series([PathElement::new([(*second, 0.0), (*second, top * 1.08)], GREY)])?;
        let label = Text::new(act.clone(), (5, 0), style::text(HPos::Left));
        chart.draw_series([EmptyElement::at((*second, top)) + label])?;
    }
    Ok(())
}

/// The corners of a line that keeps each sample's height until the next sample.
fn steps(story: &Story, heights: &[f64]) -> Vec<(f64, f64)> {
    let mut corners = Vec::new();
    for (pair, height) in story.samples.windows(2).zip(heights) {
        corners.extend([(pair[0].0, *height), (pair[1].0, *height)]);
    }
    corners
}
