//! Calls to the API server that do not hold up the day. One that fails ends the benchmark.

use serde_json::Value;
use support::api::Api;
use tokio::task::JoinSet;

/// A method, a path and a body.
pub type Call = (&'static str, String, Value);

pub struct Calls {
    api: Api,
    under_way: JoinSet<Result<(), String>>,
}

impl Calls {
    pub fn new(api: &Api) -> Self {
        Self { api: api.clone(), under_way: JoinSet::new() }
    }

    pub fn send(&mut self, call: Call) {
        self.spawn(vec![call], |_| false);
    }

    /// Makes the calls in turn. They end if the pod has been deleted meanwhile.
    pub fn send_for_pod(&mut self, calls: Vec<Call>) {
        self.spawn(calls, |error| error.starts_with("404") || error.starts_with("409"));
    }

    fn spawn(&mut self, calls: Vec<Call>, is_harmless: fn(&str) -> bool) {
        let api = self.api.clone();
        self.under_way.spawn(async move {
            for (method, path, body) in calls {
                match api.call(method, &path, &body).await {
                    Ok(_) => {}
                    Err(error) if is_harmless(&error) => break,
                    Err(error) => return Err(format!("{method} {path}: {error}")),
                }
            }
            Ok(())
        });
    }

    pub fn check(&mut self) {
        while let Some(ended) = self.under_way.try_join_next() {
            ended.unwrap().unwrap();
        }
    }
}
