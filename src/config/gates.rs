use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Gate {
    AccountForRedisCleanup,
}

impl Gate {
    pub const ALL: [Self; 1] = [Self::AccountForRedisCleanup];

    pub fn name(self) -> &'static str {
        match self {
            Self::AccountForRedisCleanup => "KubeRayAccountForRedisCleanup",
        }
    }

    pub fn stage(self) -> &'static str {
        match self {
            Self::AccountForRedisCleanup => "Beta",
        }
    }

    fn on_by_default(self) -> bool {
        match self {
            Self::AccountForRedisCleanup => true,
        }
    }
}

impl TryFrom<String> for Gate {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Self::ALL.into_iter().find(|gate| gate.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            format!("unknown feature gate {name:?}; the gates are: {known}")
        })
    }
}

/// The gates that were set explicitly.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Gates(BTreeMap<Gate, bool>);

impl Gates {
    pub fn is_on(&self, gate: Gate) -> bool {
        self.0.get(&gate).copied().unwrap_or(gate.on_by_default())
    }

    pub fn override_with(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }
}

impl FromStr for Gates {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let pair = |item: &str| {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let gate = Gate::try_from(name.trim().to_owned())?;
            let on = value.trim().to_ascii_lowercase().parse();
            Ok((gate, on.map_err(|_| format!("write {0}=true or {0}=false", gate.name()))?))
        };
        let items = list.split(',').filter(|item| !item.trim().is_empty());
        items.map(pair).collect::<Result<_, _>>().map(Self)
    }
}
