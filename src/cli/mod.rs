//! The command line.

mod detach;
mod doctor;
mod files;
mod held_back;
mod layout;
mod options;
mod output;
mod plan;
mod run;
mod snapshot;
mod status;
pub mod submit;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use options::{ConfigOptions, Connection, Installation, namespace};

/// Exact Kueue quota accounting for KubeRay
#[derive(Parser)]
#[command(name = "rayquota", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller and its webhook
    #[command(after_help = "Example:\n  rayquota run --config config.yaml --log-format json")]
    Run(run::Options),
    /// Create a queued RayJob, and follow it to its end
    #[command(after_help = "Examples:
  rayquota submit --working-dir . --worker-replicas 2 --worker-gpu 1 -- python train.py
  rayquota submit -f rayjob.yaml --priority-class urgent --no-wait")]
    Submit(Box<submit::Options>),
    /// Print a RayJob's log, and exit with its result if it has ended
    #[command(after_help = "Example:\n  rayquota logs train --follow")]
    Logs(submit::attach::Options),
    /// Show queues and Ray objects, and why each waits
    #[command(after_help = "Examples:
  rayquota status -A             # who has the GPUs
  rayquota status rayjobs        # how jobs ended, and their places in line
  rayquota status rayjob/train   # why it waits, and what would help")]
    Status(status::Options),
    /// Show the resource-hours that were reserved and used, from Prometheus
    #[command(after_help = "Examples:
  rayquota usage --prometheus http://localhost:9090 --since 30d --by queue,flavor
  rayquota usage --prometheus http://localhost:9090 --since 2027-01-01 --until 2027-02-01 -n vision")]
    Usage(usage::Options),
    /// Show what rayquota would change, or check an installation and name the fix for each fault
    #[command(after_help = "Example:\n  rayquota doctor -n team-a")]
    Doctor(doctor::Options),
    /// Show what manifests, or a change of settings, would reserve
    #[command(after_help = "Examples:
  rayquota plan rayjob.yaml queues/
  rayquota plan --live --feature-gates KubeRayAccountForRedisCleanup=false")]
    Plan(plan::Options),
    /// Stop rayquota and take its marks off every object, before uninstalling
    #[command(after_help = "Example:\n  rayquota detach --dry-run")]
    Detach(detach::Options),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(rayquota completion bash)")]
    Completion {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain("error", &format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    // One thread is plenty: the API server is the bottleneck, and each thread costs memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match command {
        Command::Run(options) => runtime.block_on(run::run(options)),
        Command::Submit(options) => runtime.block_on(submit::submit(&options)),
        Command::Logs(options) => runtime.block_on(submit::attach::logs(&options)),
        Command::Status(options) => runtime.block_on(status::status(&options)),
        Command::Usage(options) => runtime.block_on(usage::usage(&options)),
        Command::Doctor(options) => runtime.block_on(doctor::doctor(&options)),
        Command::Plan(options) => runtime.block_on(plan::plan(&options)),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rayquota", &mut script);
            output::say(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
        Command::Detach(options) => runtime.block_on(detach::detach(&options)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_help_and_every_command_an_example_that_parses() {
        for command in Cli::command().get_subcommands() {
            for argument in command.get_arguments() {
                let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
                assert!(help.starts_with(char::is_alphabetic), "{command} {}", argument.get_id());
            }
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.lines().filter_map(|line| line.split_once("rayquota ")).collect();
            assert!(!examples.is_empty(), "{command}");
            for (_, example) in examples {
                let words = example.split(['#', ')']).next().unwrap().split_whitespace();
                assert!(
                    Cli::try_parse_from(["rayquota"].into_iter().chain(words)).is_ok(),
                    "{example}"
                );
            }
        }
    }
}
