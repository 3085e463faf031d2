//! Finding and reading the manifests that a command is given.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::api::{Kind, Object};
use crate::input;

/// An object and the file that it is from; or a message that names the file and the mistake.
pub type Found = Result<(String, Object), String>;

/// Reads one byte past the limit at most, so that an endless stream is refused too.
pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(|error| error.to_string())?),
    };
    let mut bytes = Vec::new();
    source
        .take(input::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| error.to_string())?;
    Ok(bytes)
}

/// The objects of kinds that we know, in order. Those without a namespace get `namespace`.
pub fn objects(paths: &[PathBuf], namespace: &str) -> Vec<Found> {
    let mut found = Vec::new();
    for file in paths.iter().flat_map(|path| files_under(path)) {
        let name = if file.as_os_str() == "-" {
            "standard input".to_owned()
        } else {
            file.display().to_string()
        };
        let documents =
            read(&file).map_or_else(|error| vec![Err(error)], |bytes| input::documents(&bytes));
        let objects = documents.into_iter().flat_map(|document| match document {
            Ok(document) => items(document)
                .into_iter()
                .filter_map(|item| object(item, namespace).transpose())
                .collect(),
            Err(error) => vec![Err(error)],
        });
        found.extend(objects.map(|object| {
            object.map(|object| (name.clone(), object)).map_err(|error| format!("{name}: {error}"))
        }));
    }
    found
}

/// A folder stands for its YAML and JSON files at any depth. Hidden and linked folders do not count.
fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let is_wanted = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_manifest = [".yaml", ".yml", ".json"].iter().any(|suffix| name.ends_with(suffix))
            && !entry.path().is_dir();
        !name.starts_with('.') && (is_manifest || entry.file_type().is_ok_and(|kind| kind.is_dir()))
    };
    let mut paths: Vec<PathBuf> =
        entries.flatten().filter(is_wanted).map(|entry| entry.path()).collect();
    paths.sort();
    paths.iter().flat_map(|path| files_under(path)).collect()
}

fn items(document: Value) -> Vec<Value> {
    let list_of =
        document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    match (list_of, document) {
        (_, Value::Array(items)) => items.into_iter().flat_map(self::items).collect(),
        (Some(kind), Value::Object(mut list)) if list.get("items").is_some_and(Value::is_array) => {
            let mut items = self::items(list.remove("items").unwrap_or_default());
            // The API server's own lists state the type once, for all their items.
            for item in
                items.iter_mut().filter_map(Value::as_object_mut).filter(|_| !kind.is_empty())
            {
                item.entry("kind").or_insert(kind.as_str().into());
                item.entry("apiVersion")
                    .or_insert(list.get("apiVersion").cloned().unwrap_or_default());
            }
            items
        }
        (_, other) => vec![other],
    }
}

fn object(mut document: Value, namespace: &str) -> Result<Option<Object>, String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (version, kind) = (text(&document["apiVersion"]), text(&document["kind"]));
    let name = [&document["metadata"]["name"], &document["metadata"]["generateName"]]
        .map(text)
        .into_iter()
        .find(|name| !name.is_empty());
    let described = format!("{kind}/{}", name.as_deref().unwrap_or("?"));
    if !document.is_object() {
        return Err("a document is not a Kubernetes object".to_owned());
    }
    let Some(kind) = Kind::find(&version, &kind)
        .filter(|kind| !matches!(kind, Kind::Pod | Kind::Job | Kind::Workload))
    else {
        let has_our_name = Kind::RAY.iter().any(|ray| ray.name().eq_ignore_ascii_case(&kind));
        let looks_like_ours = if version.starts_with("ray.io") {
            kind != "RayCronJob"
        } else {
            has_our_name && !version.contains('/')
        };
        return if looks_like_ours {
            Err(format!(
                "{described}: apiVersion must be ray.io/v1, and kind RayCluster, RayJob or RayService"
            ))
        } else {
            Ok(None)
        };
    };
    let name =
        name.ok_or_else(|| format!("{described}: metadata.name is missing, or not a string"))?;
    let meta = &mut document["metadata"];
    meta["name"] = name.into();
    if kind.is_namespaced() && text(&meta["namespace"]).is_empty() {
        meta["namespace"] = namespace.into();
    }
    Object::decode(kind, &document.to_string())
        .map(Some)
        .map_err(|error| format!("{described}: {error}"))
}
