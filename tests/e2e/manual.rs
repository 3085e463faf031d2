//! The manual's `console` blocks that need a cluster, typed into a shell as a reader would.

use std::fs;
use std::path::Path;

use serde_json::Value;
use support::api::until;
use support::manual::{Example, Page, pages, shell};
use support::upstream::built_in;

use crate::case::{Case, expect};
use crate::helm::output_of;
use crate::stack::binary_path;
use crate::{Test, alone, tests};

const FIRST_HOUR: &str = "docs/first-hour.md";

pub fn tests() -> Vec<Test> {
    tests![the_first_hour_goes_as_shown, the_other_pages_show_what_is_printed]
}

pub fn tests_beside_the_built_in() -> Vec<Test> {
    alone(tests![the_first_hour_goes_as_shown_in_a_trial])
}

async fn the_first_hour_goes_as_shown(case: &Case) {
    follow(case, &Page::read(Path::new(FIRST_HOUR))).await;
    let examples = "manifests/examples/first-hour";
    let removal = ["delete", "--ignore-not-found", "--wait=false", "-f", examples];
    case.api().kubectl(&removal, "").await.unwrap();
    until("its quota given back", async || {
        expect(case.api().list("Workload", "first-hour").await?.len(), 0)
    })
    .await;
}

async fn the_first_hour_goes_as_shown_in_a_trial(case: &Case) {
    case.stack.kill_rayquota();
    case.stack.restart_kueue(built_in()).await;
    case.stack.start_trial().await;
    the_first_hour_goes_as_shown(case).await;
}

/// Each page starts from an empty namespace.
async fn the_other_pages_show_what_is_printed(case: &Case) {
    let mut pages = pages();
    pages.retain(|page| page.path != Path::new(FIRST_HOUR));
    pages.retain(|page| page.examples().iter().any(Example::needs_a_cluster));
    assert!(!pages.is_empty());
    let own_queue = case.path("LocalQueue", "queue");
    case.api().call("DELETE", &own_queue, &Value::Null).await.unwrap();
    for page in pages {
        follow(case, &page).await;
        case.delete_all().await;
    }
}

/// Each command must succeed. One whose output is shown is repeated until it prints that.
/// The test's namespace stands for `default`.
async fn follow(case: &Case, page: &Page) {
    let kubeconfig = case.stack.plane.folder.join(format!("{}-reader.kubeconfig", case.name));
    fs::copy(&case.api().kubeconfig, &kubeconfig).unwrap();
    let run = async |command: &str| {
        let command = command.replace("-n default", &format!("-n {}", case.name));
        let mut shell = shell(&command, &binary_path());
        shell
            .env("KUBECONFIG", &kubeconfig)
            .env("KUBECACHEDIR", kubeconfig.with_extension("cache"));
        output_of(shell).await.map(|printed| printed.replace(&case.name, "default"))
    };
    run(&format!("kubectl config set-context --current --namespace {}", case.name)).await.unwrap();
    for Example { command, output } in page.examples().into_iter().filter(Example::needs_a_cluster)
    {
        if output.is_empty() {
            run(&command).await.unwrap_or_else(|error| panic!("{command}: {error}"));
            continue;
        }
        let output =
            if case.stack.upstream.is_some() { output } else { without_kueues_words(&output) };
        until(&format!("what {} shows for `{command}`", page.path.display()), async || {
            let printed = run(&command).await?;
            if ageless(&printed) == ageless(&output) { Ok(()) } else { Err(format!("\n{printed}")) }
        })
        .await;
    }
}

/// `status` quotes Kueue up to the end of a paragraph, and embedded admission has nothing to say there.
fn without_kueues_words(output: &str) -> String {
    let Some((before, quotation)) = output.split_once("Kueue last said:") else {
        return output.to_owned();
    };
    let (_, after) = quotation.split_once("\n\n").unwrap_or_default();
    format!("{before}{after}")
}

/// The words without the ages. An age can change a column's width, and where a line is broken.
fn ageless(output: &str) -> Vec<&str> {
    let is_age = |word: &str| {
        let word = word.trim_end_matches([',', '.', ':']);
        // A larger number before an `m` is millicores.
        let number = word.strip_suffix(['s', 'm']).and_then(|number| number.parse::<u32>().ok());
        number.is_some_and(|number| word.ends_with('s') || number < 60)
    };
    output.split_whitespace().map(|word| if is_age(word) { "AGE" } else { word }).collect()
}
