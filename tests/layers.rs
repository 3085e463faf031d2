//! Keeps the layers that `src/lib.rs` draws, by reading which file of the library uses which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::Visit;
use syn::{Item, UseTree, Visibility};

/// From the bottom up.
const LAYERS: [&str; 6] = ["model", "decide", "report", "client", "controller", "cli"];
const PURE_LAYERS: usize = 3;
/// What the pure layers must not name.
const IMPURE: [&str; 11] = [
    "tokio",
    "hyper",
    "tracing",
    "kube::Client",
    "kube::Api",
    "std::fs",
    "std::net",
    "std::env",
    "std::process",
    "std::time::Instant",
    "jiff::Timestamp::now",
];

/// A path such as `crate::model::api::Ray`, by its parts.
type Name = Vec<String>;

/// One file of the library, without its tests.
#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each imported or re-exported identifier stands for.
    imports: BTreeMap<String, Name>,
    /// Each path that it imports or writes out. A `pub use` only passes a name on, so it is not here.
    uses: Vec<Name>,
}

impl Module {
    fn import(&mut self, mut path: Name, tree: &UseTree, is_used: bool) {
        let (last, alias) = match tree {
            UseTree::Path(part) => {
                path.push(part.ident.to_string());
                return self.import(path, &part.tree, is_used);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.import(path.clone(), tree, is_used);
                }
                return;
            }
            UseTree::Glob(_) => ("*".to_owned(), None),
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(rename) => (rename.ident.to_string(), Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last);
        }
        if is_used {
            self.uses.push(path.clone());
        }
        self.imports.insert(alias.unwrap_or_else(|| path.last().unwrap().clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(Vec::new(), &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.uses.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

struct Library(BTreeMap<Name, Module>);

impl Library {
    fn read() -> Self {
        let mut library = Self(BTreeMap::new());
        library.add(vec!["crate".to_owned()], Path::new("src/lib.rs"));
        library
    }

    fn add(&mut self, name: Name, file: &Path) {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        for item in syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items {
            match &item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Use(import) if is_for_tests(&import.attrs) => {}
                Item::Mod(child) if child.content.is_none() => {
                    let child = child.ident.to_string();
                    let mut path = file.with_file_name(format!("{child}.rs"));
                    if !path.exists() {
                        path = file.with_file_name(&child).join("mod.rs");
                    }
                    self.add([name.clone(), vec![child]].concat(), &path);
                }
                _ => module.visit_item(&item),
            }
        }
        self.0.insert(name, module);
    }

    /// The full name of what `path` means in the module `from`, past every import and re-export.
    fn resolve(&self, from: &Name, path: &[String]) -> Name {
        let Some((first, rest)) = path.split_first() else { return from.clone() };
        let child = [&from[..], &path[..1]].concat();
        // A module may pass on a function that has the name of the file that it is in.
        let is_passed_on = rest.is_empty() && self.0[from].imports.contains_key(first);
        match first.as_str() {
            "crate" => self.resolve(&vec![first.clone()], rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(&from[..from.len() - 1].to_vec(), rest),
            _ if self.0.contains_key(&child) && !is_passed_on => self.resolve(&child, rest),
            _ => match self.0[from].imports.get(first) {
                Some(import) if self.is_ours(from, import) => {
                    self.resolve(from, &[&import[..], rest].concat())
                }
                Some(import) => [&import[..], rest].concat(),
                None => [from, path].concat(),
            },
        }
    }

    fn is_ours(&self, from: &Name, path: &Name) -> bool {
        ["crate", "self", "super"].contains(&path[0].as_str())
            || self.0.contains_key(&[&from[..], &path[..1]].concat())
    }

    /// The other modules that define something that this one uses.
    fn used_by(&self, name: &Name) -> BTreeSet<Name> {
        let mut used = BTreeSet::new();
        for path in &self.0[name].uses {
            let mut full = self.resolve(name, path);
            // Importing a module uses nothing of it yet.
            if self.0.contains_key(&full) {
                continue;
            }
            while !full.is_empty() && !self.0.contains_key(&full) {
                full.pop();
            }
            if !full.is_empty() && full != *name {
                used.insert(full);
            }
        }
        used
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn layer(name: &Name) -> usize {
    match name.get(1) {
        Some(top) => {
            LAYERS.iter().position(|layer| layer == top).expect("a module outside the layers")
        }
        None => LAYERS.len(),
    }
}

#[test]
fn a_use_is_traced_to_the_file_that_defines_it() {
    let name = |text: &str| Name::from_iter(text.split("::").map(str::to_owned));
    let used = Library::read().used_by(&name("crate::decide::lifecycle::decision"));
    assert!(used.contains(&name("crate::model::claim::facts")), "{used:?}");
    assert!(used.contains(&name("crate::decide::lifecycle::rules")), "{used:?}");
    assert!(!used.contains(&name("crate::model::claim")), "{used:?}");
}

#[test]
fn no_file_uses_a_higher_layer() {
    let library = Library::read();
    for (name, module) in &library.0 {
        for used in library.used_by(name) {
            assert!(layer(&used) <= layer(name), "{:?} uses {}", module.file, used.join("::"));
        }
    }
}

#[test]
fn the_lower_layers_have_no_io_and_no_clock() {
    let library = Library::read();
    for (name, module) in library.0.iter().filter(|(name, _)| layer(name) < PURE_LAYERS) {
        for path in &module.uses {
            for spelling in [path.join("::"), library.resolve(name, path).join("::")] {
                let is_impure = IMPURE
                    .iter()
                    .any(|impure| format!("{spelling}::").starts_with(&format!("{impure}::")));
                assert!(!is_impure, "{:?} uses {spelling}", module.file);
            }
        }
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let library = Library::read();
    let mut left: BTreeMap<&Name, BTreeSet<Name>> =
        library.0.keys().map(|name| (name, library.used_by(name))).collect();
    // A file cannot be in a circle unless it both uses and is used by one that can.
    loop {
        let before = left.clone();
        left.retain(|name, used| {
            used.iter().any(|other| before.contains_key(other))
                && before.values().any(|used| used.contains(*name))
        });
        if left.len() == before.len() {
            break;
        }
    }
    let files: Vec<&PathBuf> = left.keys().map(|name| &library.0[*name].file).collect();
    assert!(files.is_empty(), "there is a circle among {files:#?}");
}
