//! The manual's Markdown pages, and the terminal sessions that they show.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A comment that starts like this, and gives a reason, stands just above a block that no test can run.
const NOT_CHECKED: &str = "<!-- not checked: ";

pub struct Page {
    /// From the repository's root, in which tests run.
    pub path: PathBuf,
    /// All that is outside the fenced blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub language: String,
    pub text: String,
    pub is_exempt: bool,
}

/// A line of a `console` block that starts with `$`, and the lines below it.
pub struct Example {
    pub command: String,
    /// Empty if the page leaves the output out.
    pub output: String,
}

pub fn pages() -> Vec<Page> {
    let mut paths = Vec::new();
    for folder in [".", "docs", "manifests/chart"] {
        paths.extend(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    paths.iter().map(|path| Page::read(path)).collect()
}

impl Page {
    pub fn read(path: &Path) -> Self {
        let markdown = fs::read_to_string(path).unwrap();
        let mut page = Self { path: path.to_owned(), prose: String::new(), blocks: Vec::new() };
        let mut lines = markdown.lines();
        let mut is_exempt = false;
        while let Some(line) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                let indent = line.len() - line.trim_start().len();
                let inside = lines.by_ref().take_while(|line| line.trim() != "```");
                let text = inside.map(|line| line.get(indent..).unwrap_or("").to_owned() + "\n");
                let language = language.to_owned();
                page.blocks.push(Block { language, text: text.collect(), is_exempt });
            } else {
                page.prose.extend([line, "\n"]);
            }
            is_exempt = line.trim_start().starts_with(NOT_CHECKED);
        }
        page
    }

    /// Those of its `console` blocks that are not exempt, in order.
    pub fn examples(&self) -> Vec<Example> {
        let sessions = self.blocks.iter().filter(|block| block.language == "console");
        sessions.filter(|block| !block.is_exempt).flat_map(Block::examples).collect()
    }
}

impl Block {
    fn examples(&self) -> Vec<Example> {
        let mut examples = Vec::new();
        for line in self.text.lines() {
            if let Some(command) = line.strip_prefix("$ ") {
                examples.push(Example { command: command.to_owned(), output: String::new() });
            } else {
                let last = examples.last_mut().expect("a console block starts with a command");
                last.output.extend([line, "\n"]);
            }
        }
        examples
    }
}

impl Example {
    pub fn needs_a_cluster(&self) -> bool {
        !self.command.starts_with("rayquota plan ") || self.command.contains("--live")
    }
}

/// A shell that runs the command, and finds `rayquota` in the folder of `binary`.
pub fn shell(command: &str, binary: &Path) -> Command {
    let folder = binary.parent().unwrap().display();
    let mut shell = Command::new("sh");
    shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    shell.args(["-c", command]);
    shell
}
