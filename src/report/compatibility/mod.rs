//! Whether Kueue's and KubeRay's settings agree with ours. Each fault comes with its fix.

mod kueue;
mod operator;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use kueue::KueueConfig;
pub use operator::OperatorConfig;

/// A key of our configuration that must take another value, to follow Kueue or the operator.
pub struct Difference {
    /// Its parts are joined by dots.
    pub key: &'static str,
    pub value: Value,
    pub fault: String,
}

/// The configuration file that sets just these keys.
pub fn as_configuration(differences: &[Difference]) -> Value {
    let mut file = json!({});
    for Difference { key, value, .. } in differences {
        let field = key.split('.').fold(&mut file, |parent, part| &mut parent[part]);
        field.clone_from(value);
    }
    file
}
