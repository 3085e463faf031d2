//! Faults that last: the API server refuses our writes, or clusters keep growing and being cut back.

use fastrand::Rng;

use super::server::Server;
use super::users;
use crate::model::api::{Kind, Workload};

pub struct Mishaps {
    /// Apart from the history's own, so that a history can be run without them.
    random: Rng,
    /// Many histories have neither, since each hides the races that need a smooth run.
    has_refusals: bool,
    has_churn: bool,
}

impl Mishaps {
    pub fn new(seed: u64, are_on: bool) -> Self {
        let mut random = Rng::with_seed(!seed);
        let [has_refusals, has_churn] = [(); 2].map(|()| are_on && random.u32(0..3) == 0);
        Self { random, has_refusals, has_churn }
    }

    /// After each turn.
    pub fn strike(&mut self, server: &mut Server) {
        let random = &mut self.random;
        if self.has_refusals && random.u32(0..20) == 0 {
            // As a policy or another webhook would, for as long as it is wrong.
            let kinds = [Kind::Workload, Kind::Pod, Kind::RayCluster, Kind::RayJob];
            server.refused = random.choice(kinds).filter(|_| server.refused.is_none());
        }
        match random.u32(0..36) {
            0..3 if self.has_churn => users::autoscale(server, random),
            3 if self.has_churn => users::evict(server, random, Workload::is_burst),
            _ => {}
        }
    }
}
