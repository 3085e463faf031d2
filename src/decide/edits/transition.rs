//! Whether an object is suspended after a write.

use super::Refusal;
use super::review::{Review, Transition};
use crate::model::api::{Kind, Ray};
use crate::model::claim::initializing_timeout;
use crate::model::claim::suspend::{self, Policy};

impl Review<'_> {
    /// Holds back an object that is new, or has just been given a queue.
    pub(super) fn take_in(&mut self) {
        if self.request.creates_top_level_object() {
            self.default_priority_class();
        }
        let ray = &mut self.object;
        if ray.borrows_cluster() || ray.has_ended() {
            return;
        }
        if ray.kind() == Kind::RayService || ray.is_dispatched() {
            // A service's clusters are held one by one; the service itself must run to make them.
            let is_copy_of_paused = self.request.new.marks().is_paused;
            if self.request.old.is_none() && ray.is_suspended() && !is_copy_of_paused {
                *ray.suspend_mut() = Some(false);
            }
            return;
        }
        if self.request.old.is_some_and(Ray::is_on) {
            self.warnings.push("it is stopped until its queue admits it".to_owned());
        }
        suspend::turn_off(ray);
    }

    /// Reviews a write to an object that was ours already.
    pub(super) fn update(&mut self, old: &Ray) -> Result<Transition, Refusal> {
        let mut translated = old.clone();
        suspend::translate_gates(&mut translated);
        let old = &translated;
        self.refuse_change_of_cluster(old)?;
        self.refuse_late_changes(old)?;
        self.ignore_repeated_suspend(old);

        if old.is_dispatched() {
            self.refuse_edit_of_dispatched(old)?;
            return Ok(Transition::Dispatched);
        }
        if old.kind() == Kind::RayService || old.borrows_cluster() {
            return Ok(self.keep_as_it_is(old));
        }
        if old.has_ended() {
            return Ok(self.keep_ended(old));
        }
        if old.is_suspended() {
            if !self.object.is_suspended() {
                self.warnings.push("it stays suspended until its queue admits it".to_owned());
            }
            suspend::turn_off(&mut self.object);
            return Ok(Transition::StillSuspended);
        }
        if self.object.is_suspended() {
            suspend::turn_off(&mut self.object);
            return Ok(Transition::Paused);
        }
        if self.object.is_idle_suspended() {
            // Without `suspend`, KubeRay would make the pods again as soon as `idleSuspend` is cleared.
            suspend::turn_off(&mut self.object);
            return Ok(Transition::Stopped);
        }
        let transition = self.keep_running(old)?;
        self.delete_waiting_pods_first(old);
        Ok(transition)
    }

    /// Applying a manifest again does not pause a running object, if the manifest said
    /// `suspend: true` before as well.
    fn ignore_repeated_suspend(&mut self, old: &Ray) {
        let Some(manifest) = &self.request.change.manifest else { return };
        let is_repeated = manifest.was_suspended || old.marks().was_created_suspended;
        if is_repeated && self.object.is_suspended() && !old.is_suspended() {
            *self.object.suspend_mut() = Some(false);
        }
    }

    /// KubeRay fails a finished job that is suspended, and suspending the job would free nothing.
    fn keep_ended(&mut self, old: &Ray) -> Transition {
        if self.object.is_suspended() && !old.is_suspended() {
            self.warnings.push("the job has ended, so `suspend` is ignored; delete its RayCluster to free the quota".to_owned());
        }
        if self.object.is_suspended() && (!old.is_suspended() || Policy::parked_on(old).is_some()) {
            *self.object.suspend_mut() = Some(false);
        }
        self.keep_as_it_is(old)
    }

    /// KubeRay would see a RayService's initializing timeout before the controller could park it again.
    pub(super) fn keep_timeout_parked(&mut self) {
        if self.object.kind() != Kind::RayService {
            return;
        }
        let may_wait = match self.request.old {
            Some(old) => old.marks().parked_timeout.is_some() || self.object.is_suspended(),
            None => true,
        };
        if may_wait {
            initializing_timeout::park(&mut self.object);
        }
    }

    /// Manifests for Kueue often say `rayClusterConfig.suspend: true`, and mean "queue me".
    pub(super) fn let_clusters_start(&mut self) {
        if self.context.suspends_its_clusters(&self.object) {
            self.object.resume_cluster_spec();
            self.warnings.push(
                "rayClusterConfig.suspend stays false, since the queue decides when its clusters run; before KubeRay 1.7, stop a service by deactivating its Workload".to_owned(),
            );
        }
    }
}
