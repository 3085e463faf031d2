//! A container's `env`, cut down to the one variable that we set.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::keys::RAY_DRAIN_TIMEOUT;

/// The other variables are only counted, since they are large and may hold passwords.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<Variable>")]
pub struct Env {
    others: usize,
    /// Where in the list the variable is, or would go. KubeRay takes a new order for a new template.
    index: usize,
    /// Null if the variable has a `valueFrom`.
    drain_timeout: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: Value,
}

impl From<Vec<Variable>> for Env {
    fn from(mut all: Vec<Variable>) -> Self {
        let Some(index) = all.iter().position(|variable| variable.name == RAY_DRAIN_TIMEOUT) else {
            return Self { others: all.len(), index: all.len(), drain_timeout: None };
        };
        let found = all.remove(index);
        Self { others: all.len(), index, drain_timeout: Some(found.value.into()) }
    }
}

/// This is good only for the difference between two projections. Among other variables, ours is keyed
/// by its index, so that the JSON patch adds or removes that one item and leaves the rest in place.
impl Serialize for Env {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(value) = &self.drain_timeout else { return json!({}).serialize(serializer) };
        let variable = json!({"name": RAY_DRAIN_TIMEOUT, "value": value});
        if self.others == 0 {
            return [variable].serialize(serializer);
        }
        json!({self.index.to_string(): variable}).serialize(serializer)
    }
}

impl Env {
    pub fn has_drain_timeout(&self) -> bool {
        self.drain_timeout.is_some()
    }

    /// A value that is there already stays.
    pub fn add_drain_timeout(&mut self, seconds: i64) {
        self.drain_timeout.get_or_insert_with(|| Box::new(seconds.to_string().into()));
    }

    /// Any other value is the user's, and stays.
    pub fn remove_drain_timeout(&mut self, seconds: i64) {
        self.drain_timeout.take_if(|value| value.as_str() == Some(&seconds.to_string()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::{Container, difference};

    fn changed(env: &Value, change: impl FnOnce(&mut Env)) -> Value {
        let mut whole = json!({"name": "ray", "env": env});
        crate::model::api::drop_nulls(&mut whole);
        let before = Container::deserialize(&whole).unwrap();
        let mut after = before.clone();
        change(&mut after.env);
        json_patch::patch(&mut whole, &difference(&before, &after)).unwrap();
        whole["env"].take()
    }

    #[test]
    fn a_patch_touches_no_other_variable() {
        let ours = json!({"name": RAY_DRAIN_TIMEOUT, "value": "110"});
        let plain = json!({"name": "A", "value": "a"});
        let secret = json!({"name": "B", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
        let add = |env: &mut Env| env.add_drain_timeout(110);
        let remove = |env: &mut Env| env.remove_drain_timeout(110);
        assert_eq!(changed(&Value::Null, add), json!([ours]));
        assert_eq!(changed(&json!([]), add), json!([ours]));
        assert_eq!(changed(&json!([plain, secret]), add), json!([plain, secret, ours]));
        assert_eq!(changed(&json!([ours]), remove), Value::Null);

        let between = json!([plain, ours, secret]);
        assert_eq!(changed(&between, remove), json!([plain, secret]));
        let put_back = |env: &mut Env| {
            remove(env);
            add(env);
        };
        assert_eq!(changed(&between, put_back), between);
    }

    #[test]
    fn the_users_own_value_stays() {
        for own in [json!({"value": "60"}), json!({"valueFrom": {}})] {
            let mut env = json!([own]);
            env[0]["name"] = RAY_DRAIN_TIMEOUT.into();
            assert_eq!(changed(&env, |env| env.add_drain_timeout(110)), env);
            assert_eq!(changed(&env, |env| env.remove_drain_timeout(110)), env);
        }
    }
}
