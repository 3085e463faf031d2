//! rayquota's own feature gates.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::IntoStaticStr)]
#[serde(try_from = "String")]
pub enum Gate {
    #[strum(serialize = "KubeRayAccountForRedisCleanup")]
    AccountForRedisCleanup,
}

#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error("unknown feature gate {0:?}; the gates are: {known}", known = Gate::ALL.map(Gate::name).join(", "))]
    Unknown(String),
    #[error("write {name}=true or {name}=false", name = .0.name())]
    NoValue(Gate),
}

impl Gate {
    pub const ALL: [Self; 1] = [Self::AccountForRedisCleanup];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A gate is on by default from Beta on, as in Kubernetes.
    pub fn stage(self) -> &'static str {
        match self {
            Self::AccountForRedisCleanup => "Beta",
        }
    }
}

impl TryFrom<String> for Gate {
    type Error = GateError;

    fn try_from(name: String) -> Result<Self, GateError> {
        Self::ALL.into_iter().find(|gate| gate.name() == name).ok_or(GateError::Unknown(name))
    }
}

/// The gates that were set explicitly.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Gates(BTreeMap<Gate, bool>);

impl Gates {
    pub fn is_on(&self, gate: Gate) -> bool {
        self.0.get(&gate).copied().unwrap_or(gate.stage() != "Alpha")
    }

    pub fn override_with(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }
}

impl FromStr for Gates {
    type Err = GateError;

    fn from_str(list: &str) -> Result<Self, GateError> {
        let mut gates = BTreeMap::new();
        for item in list.split(',').filter(|item| !item.trim().is_empty()) {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let gate = Gate::try_from(name.trim().to_owned())?;
            let Ok(is_on) = value.trim().to_ascii_lowercase().parse() else {
                return Err(GateError::NoValue(gate));
            };
            gates.insert(gate, is_on);
        }
        Ok(Self(gates))
    }
}
