//! The manual against the product, as far as that needs no cluster. `e2e/manual.rs` does the rest.

use std::fs;
use std::path::Path;
use std::process::Command;

use support::manual::{Page, pages, shell};

const BINARY: &str = env!("CARGO_BIN_EXE_rayquota");

#[test]
fn commands_print_what_the_manual_shows() {
    let mut examples: Vec<_> = pages().iter().flat_map(Page::examples).collect();
    examples.retain(|example| !example.needs_a_cluster());
    assert!(!examples.is_empty());
    for example in examples {
        let output = shell(&example.command, Path::new(BINARY)).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{}: {printed}", example.command);
        assert_eq!(printed, example.output, "{}", example.command);
    }
}

#[test]
fn few_blocks_are_exempt_from_the_check() {
    let blocks = pages().into_iter().flat_map(|page| page.blocks);
    let exempt: Vec<_> = blocks.filter(|block| block.is_exempt).map(|block| block.text).collect();
    assert!(exempt.len() <= 3, "{exempt:#?}");
}

/// The words of each command in a page's blocks, without comments.
fn commands(page: &Page) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    for block in &page.blocks {
        for line in block.text.replace("\\\n", " ").lines() {
            let command = match (block.language.as_str(), line.strip_prefix("$ ")) {
                ("console", Some(command)) => command,
                ("sh", _) => line,
                _ => continue,
            };
            let words = command.split_whitespace().take_while(|word| *word != "#");
            commands.push(words.map(str::to_owned).collect());
        }
    }
    commands
}

#[test]
fn commands_name_only_files_and_flags_that_exist() {
    for page in pages() {
        let path = page.path.display();
        for words in commands(&page) {
            for word in &words {
                let is_file = word.starts_with("manifests/") || word.starts_with("hack/");
                assert!(!is_file || Path::new(word).exists(), "{path}: {word}");
            }
            if let [program, subcommand, arguments @ ..] = &words[..]
                && program == "rayquota"
            {
                let help = Command::new(BINARY).args([subcommand, "--help"]).output().unwrap();
                assert!(help.status.success(), "{path}: {subcommand}");
                let help = String::from_utf8(help.stdout).unwrap();
                let own =
                    arguments.iter().take_while(|word| !["--", "&&"].contains(&word.as_str()));
                for flag in own.filter(|word| word.starts_with('-')) {
                    let mut known = help.split([' ', ',', '\n', '=', '[']);
                    assert!(known.any(|word| word == flag), "{path}: {subcommand} {flag}");
                }
            }
        }
    }
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(page: &Page) -> Vec<String> {
    let headings = page.prose.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || letter == '-' || letter == '_');
        anchor
    };
    headings.map(anchor).collect()
}

fn links(page: &Page) -> Vec<&str> {
    let targets = page.prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://")).collect()
}

fn resolves(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target =
        if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
    if !target.exists() {
        return false;
    }
    anchor.is_empty() || anchors(&Page::read(&target)).iter().any(|known| known == anchor)
}

#[test]
fn each_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        let dead = links(&page).into_iter().filter(|link| !resolves(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.path.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_each_page() {
    let index = Page::read(Path::new("docs/README.md"));
    for page in pages().iter().filter(|page| page.path.starts_with("docs")) {
        let name = page.path.file_name().unwrap().to_str().unwrap();
        assert!(page.path == index.path || links(&index).contains(&name), "{name}");
    }
}

/// The released charts are among these files, and stay in use.
#[test]
fn each_page_that_a_program_or_a_manifest_names_exists() {
    let mut named = 0;
    for folder in ["src", "manifests", "hack", "tests/e2e"] {
        for entry in ignore::Walk::new(folder).map(Result::unwrap) {
            if entry.path().is_dir() {
                continue;
            }
            let bytes = fs::read(entry.path()).unwrap();
            let text = String::from_utf8_lossy(&bytes);
            for word in
                text.split(|letter: char| letter.is_whitespace() || "()`\"".contains(letter))
            {
                let word = word.trim_end_matches(['.', ',', ':', ';']);
                if word.starts_with("docs/") && word.ends_with(".md") {
                    assert!(Path::new(word).exists(), "{}: {word}", entry.path().display());
                    named += 1;
                }
            }
        }
    }
    assert!(named > 0);
}
