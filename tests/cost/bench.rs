//! What rayquota gains and costs, on a real API server. docs/benchmarks.md and docs/cost.md give the
//! methods and the figures.

mod admission;
mod backlog;
mod day;
mod growing;
mod large;
mod scale;
mod stage;
mod stories;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use serde_json::{Value, json};
use support::upstream::Upstream;

use stage::Subject;

#[derive(Parser)]
#[command(name = "hack/bench.sh")]
struct Arguments {
    /// What to measure [default: all but the stories]
    parts: Vec<Part>,
    /// How many clusters to start
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    count: u32,
    /// How often to compare with Kueue. The subjects take turns, and the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=9))]
    rounds: u32,
    #[command(flatten)]
    day: day::Options,
    /// A folder in which to record the day and the stories, for hack/draw.sh
    #[arg(long, required_if_eq("parts", "stories"))]
    record: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Useful GPU time over a day, against Kueue's built-in integration; needs RAYQUOTA_UPSTREAM
    Day,
    /// One cluster's quota and pods over time, for --record; needs RAYQUOTA_UPSTREAM
    Stories,
    /// Starting clusters, against Kueue's built-in integration; needs RAYQUOTA_UPSTREAM
    Kueue,
    /// Starting clusters, and returning their quota
    Rayquota,
    /// One cluster of 100 workers, and one of 1,000
    Large,
    /// One cluster that grows to 1,000 workers, one at a time
    Growing,
    /// Optional workers in a queue of 5,000 Workloads
    Backlog,
    /// Memory and work per event, up to 10,000 running clusters
    Scale,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { parts, count, rounds, day, record, .. } = Arguments::parse();
    let wants = |part| parts.is_empty() || parts.contains(&part);
    let wants_on_upstream = |part| wants(part) && (!parts.is_empty() || Upstream::is_given());
    let keep = |name: &str, run: Value| {
        if let Some(folder) = &record {
            std::fs::write(folder.join(name), format!("{run}\n")).unwrap();
        }
    };
    if let Some(folder) = &record {
        std::fs::create_dir_all(folder).expect("--record needs a folder");
    }
    if wants_on_upstream(Part::Day) {
        let outcomes = day::measure(&day).await;
        keep(
            &format!("day-{}.json", day.seed),
            json!({"minutes": day.minutes, "outcomes": outcomes}),
        );
    }
    if parts.contains(&Part::Stories) {
        let (built_in, ours, giving_way) = futures::join!(
            stories::life(Subject::BuiltIn),
            stories::life(Subject::Rayquota),
            stories::giving_way()
        );
        keep("life.json", json!({"built_in": built_in, "rayquota": ours}));
        keep("giving-way.json", json!(giving_way));
    }
    if wants_on_upstream(Part::Kueue) {
        compare(count, rounds).await;
    }
    if wants(Part::Rayquota) {
        admission::measure(Subject::Rayquota, count, true).await;
    }
    if wants(Part::Large) {
        large::measure(100).await;
        large::measure(1000).await;
    }
    if wants(Part::Growing) {
        growing::measure().await;
    }
    if wants(Part::Backlog) {
        backlog::measure().await;
    }
    if wants(Part::Scale) {
        scale::measure().await;
    }
}

async fn compare(count: u32, rounds: u32) {
    let mut all = Vec::new();
    for _ in 0..rounds {
        let measure = |subject| admission::measure(subject, count, false);
        let floor = measure(Subject::Floor).await;
        let built_in = measure(Subject::BuiltIn).await;
        let ours = measure(Subject::Rayquota).await;
        all.push([
            ("clusters started per second", ours.per_second / built_in.per_second),
            ("one cluster, create to start", ours.single_ms / built_in.single_ms),
            ("CPU per cluster", ours.cpu_ms / (built_in.cpu_ms - floor.cpu_ms)),
        ]);
    }
    println!("Against the built-in integration, the median of {rounds}");
    for (index, (what, _)) in all[0].iter().enumerate() {
        let mut ratios: Vec<f64> = all.iter().map(|round| round[index].1).collect();
        ratios.sort_by(f64::total_cmp);
        let spread = format!("times, from {:.2} to {:.2}", ratios[0], ratios[ratios.len() - 1]);
        stage::report(what, ratios[ratios.len() / 2], &spread);
    }
}
