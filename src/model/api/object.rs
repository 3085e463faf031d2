//! Any object that the cache holds.

use super::{ClusterQueue, DecodeError, Kind, Meta, Pod, Ray, Setting, Target, Workload, decode};

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Ray(Box<Ray>),
    Workload(Box<Workload>),
    Pod(Box<Pod>),
    ClusterQueue(Box<ClusterQueue>),
    Setting(Kind, Box<Meta>, Box<Setting>),
}

impl Object {
    pub fn decode(kind: Kind, json: &str) -> Result<Self, DecodeError> {
        Ok(match kind {
            Kind::RayCluster | Kind::RayJob | Kind::RayService => {
                Self::Ray(Ray::decode(kind, json)?.into())
            }
            Kind::Workload => Self::Workload(Workload::without_foreign_claim(decode(json)?)),
            Kind::Pod => Self::Pod(decode(json)?),
            Kind::ClusterQueue => Self::ClusterQueue(decode(json)?),
            _ => {
                let (meta, setting) = Setting::decode(kind, json)?;
                Self::Setting(kind, meta.into(), setting.into())
            }
        })
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Ray(ray) => ray.kind(),
            Self::Workload(_) => Kind::Workload,
            Self::Pod(_) => Kind::Pod,
            Self::ClusterQueue(_) => Kind::ClusterQueue,
            Self::Setting(kind, ..) => *kind,
        }
    }

    pub fn meta(&self) -> &Meta {
        match self {
            Self::Ray(ray) => &ray.meta,
            Self::Workload(workload) => &workload.meta,
            Self::Pod(pod) => &pod.meta,
            Self::ClusterQueue(queue) => &queue.meta,
            Self::Setting(_, meta, _) => meta,
        }
    }

    pub fn target(&self) -> Target {
        Target::for_object(self.kind(), self.meta())
    }

    pub fn as_ray(&self) -> Option<&Ray> {
        match self {
            Self::Ray(ray) => Some(ray),
            _ => None,
        }
    }

    pub fn as_pod(&self) -> Option<&Pod> {
        match self {
            Self::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn as_workload(&self) -> Option<&Workload> {
        match self {
            Self::Workload(workload) => Some(workload),
            _ => None,
        }
    }
}
