//! Naming objects in a sentence.

use itertools::Itertools;

use crate::model::api::Target;

/// As `namespace/Kind/name`.
pub fn qualified(target: &Target) -> String {
    format!("{}/{target}", target.namespace)
}

/// At most this many of the names, and the number of the others.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = names.iter().take(most).map(AsRef::as_ref).join(", ");
    match names.len().saturating_sub(most) {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}
