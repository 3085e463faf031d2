//! Finding and reading the manifests that a command is given.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::controller::startup::neighbours::KUEUE_CONFIG_FILE;
use crate::model::api::{Kind, Object, Ray};
use crate::model::config::QuotaRules;
use crate::model::{input, validation};

const MOST_SLIPS_NAMED: usize = 10;

/// Reads one byte past the limit at most, so that an endless stream is refused too.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    source.take(input::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(input::text(&read(path)?)?)
}

/// Reads and parses one file. An error names the file.
pub fn parse<T>(path: &Path, parser: fn(&[u8]) -> Result<T, input::Error>) -> anyhow::Result<T> {
    let name = || path.display().to_string();
    parser(&read(path).with_context(name)?).with_context(name)
}

pub enum Found {
    /// A Ray object, with the reasons why KubeRay would reject it.
    Ray(Box<Ray>, Vec<String>),
    Setting(Object),
    /// The rules in Kueue's Configuration.
    QuotaRules(QuotaRules),
    RepeatedKey(String),
}

/// Visits the objects of kinds that we know, in order and each with its file's name, and keeps none.
/// An object without a namespace gets `namespace`.
pub fn visit(
    paths: &[PathBuf],
    namespace: &str,
    mut take: impl FnMut(&str, anyhow::Result<Found>),
) {
    for file in paths.iter().flat_map(|path| files_under(path)) {
        let name =
            if file.as_os_str() == "-" { "standard input".into() } else { file.to_string_lossy() };
        let mut take = |found| take(&name, found);
        let text = match read_text(&file) {
            Ok(text) => text,
            Err(error) => {
                take(Err(error));
                continue;
            }
        };
        for document in input::stream(&text) {
            let document = match document {
                Ok(document) => document,
                Err(error) => {
                    take(Err(error.into()));
                    continue;
                }
            };
            for path in document.repeated_keys {
                take(Ok(Found::RepeatedKey(path)));
            }
            visit_items(&document.json, &ListHeader::default(), &mut |item| {
                let found = item.map_err(Into::into).and_then(|item| object(item, namespace));
                if let Some(found) = found.transpose() {
                    take(found);
                }
            });
        }
    }
}

/// A folder stands for its YAML and JSON files at any depth. Hidden and linked folders do not count.
fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let paths = entries.flatten().filter(is_manifest_or_folder).map(|entry| entry.path());
    paths.sorted().flat_map(|path| files_under(&path)).collect()
}

fn is_manifest_or_folder(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().to_lowercase();
    let is_manifest = [".yaml", ".yml", ".json"].iter().any(|suffix| name.ends_with(suffix))
        && !entry.path().is_dir();
    !name.starts_with('.') && (is_manifest || entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

/// Enough of a document to tell whether it is a list. As for kubectl, anything with items is one.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListHeader<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Visits a document, or each item of a list. To save memory, only one item is decoded at a time.
fn visit_items(json: &str, list: &ListHeader, take: &mut dyn FnMut(Result<Value, input::Error>)) {
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        return items.iter().for_each(|item| visit_items(item.get(), list, take));
    }
    let header: ListHeader = serde_json::from_str(json).unwrap_or_default();
    if let Some(items) = &header.items {
        return items.iter().for_each(|item| visit_items(item.get(), &header, take));
    }
    take(input::tree(json).map(|mut item| {
        // The API server's own lists state the type once, for all their items.
        let kind = list.kind.strip_suffix("List").filter(|kind| !kind.is_empty());
        if let Some(kind) = kind
            && let Some(fields) = item.as_object_mut()
        {
            fields.entry("kind").or_insert(kind.into());
            fields.entry("apiVersion").or_insert(list.api_version.as_str().into());
        }
        item
    }));
}

fn object(mut document: Value, namespace: &str) -> anyhow::Result<Option<Found>> {
    ensure!(document.is_object(), "a document is not a Kubernetes object");
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let version = text(&document["apiVersion"]);
    let kind = text(&document["kind"]);
    if kind == "Configuration" && version.starts_with("config.kueue.x-k8s.io/") {
        return Ok(Some(Found::QuotaRules(QuotaRules::new(&document).context(kind)?)));
    }
    if kind == "ConfigMap"
        && let Some(file) = document["data"][KUEUE_CONFIG_FILE].as_str()
    {
        let rules = QuotaRules::parse(file.as_bytes()).context(KUEUE_CONFIG_FILE)?;
        return Ok(Some(Found::QuotaRules(rules)));
    }
    let names = ["name", "generateName"].map(|field| text(&document["metadata"][field]));
    let name = names.into_iter().find(|name| !name.is_empty());
    let described = format!("{kind}/{}", name.as_deref().unwrap_or("?"));
    let Some(kind) = Kind::find(&version, &kind)
        .filter(|kind| !matches!(kind, Kind::Pod | Kind::Job | Kind::Workload))
    else {
        let has_our_name = Kind::RAY.iter().any(|ray| ray.name().eq_ignore_ascii_case(&kind));
        let looks_like_ours = if version.starts_with("ray.io") {
            kind != "RayCronJob"
        } else {
            has_our_name && !version.contains('/')
        };
        ensure!(
            !looks_like_ours,
            "{described}: apiVersion must be ray.io/v1, and kind RayCluster, RayJob or RayService"
        );
        return Ok(None);
    };
    let Some(name) = name else { bail!("{described}: metadata.name is missing, or not a string") };
    let slips = validation::slips::in_object(kind, &document);
    ensure!(
        slips.is_empty(),
        "{described}: {}",
        slips.iter().take(MOST_SLIPS_NAMED).join(" Also, ")
    );
    let objections =
        if kind.is_ray() { validation::objections(kind, &document) } else { Vec::new() };
    let meta = &mut document["metadata"];
    meta["name"] = name.into();
    if kind.is_namespaced() && text(&meta["namespace"]).is_empty() {
        meta["namespace"] = namespace.into();
    }
    Ok(Some(match Object::decode(kind, &document.to_string()).context(described)? {
        Object::Ray(ray) => Found::Ray(ray, objections),
        setting => Found::Setting(setting),
    }))
}
