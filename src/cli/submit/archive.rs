//! A working directory as a zip that fits in a ConfigMap.

use std::fs;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use ignore::WalkBuilder;
use ignore::gitignore::GitignoreBuilder;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

/// All that a ConfigMap holds, less room for its key.
const MAX_ZIPPED_BYTES: u64 = 1023 << 10;
/// No real folder of more than this would fit once zipped, so we do not try.
const MAX_PLAIN_BYTES: u64 = 64 << 20;
/// Ray strips the one folder at the top of a zip.
const TOP: &str = "working-dir";

struct ZipEntry {
    path: PathBuf,
    name: String,
    metadata: fs::Metadata,
}

/// Leaves out `.git`, and what `.gitignore`, `.rayignore` or `excludes` name.
pub fn pack(folder: &Path, excludes: &[&str]) -> anyhow::Result<Vec<u8>> {
    let entries = entries(folder, excludes)?;
    let files: Vec<&ZipEntry> = entries.iter().filter(|entry| entry.metadata.is_file()).collect();
    let plain: u64 = files.iter().map(|file| file.metadata.len()).sum();
    let Some(largest) = files.iter().max_by_key(|file| file.metadata.len()) else {
        bail!("it has no files, or all are ignored");
    };
    let mut zipped_size = String::new();
    if plain <= MAX_PLAIN_BYTES {
        let zipped = zip(&entries)?;
        if zipped.len() as u64 <= MAX_ZIPPED_BYTES {
            return Ok(zipped);
        }
        zipped_size = format!(", {} zipped", size(zipped.len() as u64));
    }
    let plain = size(plain);
    let most = size(MAX_ZIPPED_BYTES);
    let largest_size = size(largest.metadata.len());
    bail!(
        "it has {plain}{zipped_size}, and at most {most} zipped can travel with a job. Its largest file is {} ({largest_size}). Name large files in .gitignore, put them in the image, or upload a zip and give its URL as --working-dir",
        largest.name
    )
}

fn entries(folder: &Path, excludes: &[&str]) -> anyhow::Result<Vec<ZipEntry>> {
    let folder = folder.canonicalize()?;
    if !folder.is_dir() {
        bail!("it is not a folder");
    }
    let mut excluded = GitignoreBuilder::new(&folder);
    for pattern in excludes.iter().chain(&[".git"]) {
        excluded.add_line(None, pattern)?;
    }
    let excluded = excluded.build()?;
    // A `.gitignore` in a parent folder counts only within a repository.
    let is_in_repository = folder.ancestors().any(|parent| parent.join(".git").exists());
    let mut walk = WalkBuilder::new(&folder);
    walk.standard_filters(false)
        .git_ignore(true)
        .git_exclude(true)
        .parents(is_in_repository)
        .require_git(is_in_repository)
        .add_custom_ignore_filename(".rayignore")
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| {
            !excluded.matched(entry.path(), entry.path().is_dir()).is_ignore()
        });
    let mut entries = Vec::new();
    for found in walk.build().skip(1) {
        let path = found?.into_path();
        let name = path
            .strip_prefix(&folder)?
            .to_str()
            .with_context(|| format!("the name {} is not UTF-8", path.display()))?
            .replace(std::path::MAIN_SEPARATOR, "/");
        // A link could send a file from anywhere on this machine to a shared cluster.
        let target = path.canonicalize().with_context(|| format!("cannot follow {name}"))?;
        if path.is_symlink() && !(target.starts_with(&folder) && target.is_file()) {
            bail!(
                "{name} is a link to a folder, or out of the working directory; copy what it points to, or name it in .gitignore"
            );
        }
        entries.push(ZipEntry { metadata: target.metadata()?, path, name });
    }
    Ok(entries)
}

#[cfg(unix)]
fn mode(metadata: &fs::Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(metadata)
}

/// This system has no executable bit, and any file may be a script.
#[cfg(not(unix))]
fn mode(_: &fs::Metadata) -> u32 {
    0o755
}

fn zip(entries: &[ZipEntry]) -> anyhow::Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for ZipEntry { path, name, metadata } in entries {
        let options = SimpleFileOptions::default().unix_permissions(mode(metadata));
        if metadata.is_dir() {
            archive.add_directory(format!("{TOP}/{name}"), options)?;
        } else if metadata.is_file() {
            archive.start_file(format!("{TOP}/{name}"), options)?;
            let copied =
                fs::File::open(path).and_then(|mut file| io::copy(&mut file, &mut archive));
            copied.with_context(|| format!("cannot read {name}"))?;
        }
    }
    Ok(archive.finish()?.into_inner())
}

fn size(bytes: u64) -> String {
    match bytes.div_ceil(1 << 10) {
        kibibytes @ ..10_240 => format!("{kibibytes} KiB"),
        kibibytes => format!("{} MiB", kibibytes.div_ceil(1 << 10)),
    }
}
