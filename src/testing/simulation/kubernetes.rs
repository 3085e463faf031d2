//! The Job controller and the garbage collector, as far as Ray objects meet them.

use serde_json::{Value, json};
use support::stand_in::{
    Op, Scene, has_condition, has_finalizer, is_owned_by, is_terminating, items, name, owned,
    set_finalizer, set_status,
};

use super::server::{Actor, Key, Server, key_of};

pub const FOREGROUND: &str = "foregroundDeletion";
pub const ORPHAN: &str = "orphan";

pub fn run_job(scene: &Scene, job: &Value) -> Vec<Op> {
    let pods: Vec<&Value> =
        scene.all("Pod").filter(|pod| is_owned_by(pod, job) && !is_terminating(pod)).collect();
    if is_terminating(job) || has_condition(job, "Complete") {
        Vec::new()
    } else if pods.iter().any(|pod| pod["status"]["phase"] == "Succeeded") {
        set_status(job, &json!({"conditions": [{"type": "Complete", "status": "True"}]}))
    } else if job["spec"]["suspend"] == true {
        pods.into_iter().cloned().map(Op::Delete).collect()
    } else if pods.is_empty()
        && !(job["spec"]["backoffLimit"] == 0 && scene.all("Pod").any(|pod| is_owned_by(pod, job)))
    {
        let pod = format!("{}-{}", name(job), scene.now.as_millisecond());
        vec![Op::Create(owned(job, "v1", "Pod", &pod, &job["spec"]["template"]))]
    } else {
        Vec::new()
    }
}

/// One step for one object, so that others can act in between.
pub fn collect_garbage(server: &mut Server, key: &Key) {
    let Some(object) = server.objects.get(key) else { return };
    let dependents = || server.objects.values().filter(|other| is_owned_by(other, object));
    let is_to_it = |reference: &Value| reference["uid"] == object["metadata"]["uid"];
    let blocks = |dependent: &Value| {
        references(dependent).any(|to| is_to_it(to) && to["blockOwnerDeletion"] == true)
    };
    let finalizer =
        [ORPHAN, FOREGROUND].into_iter().find(|finalizer| has_finalizer(object, finalizer));
    let next =
        dependents().find(|dependent| finalizer == Some(ORPHAN) || !is_terminating(dependent));
    match (finalizer, next) {
        (Some(ORPHAN), Some(dependent)) => {
            let others = references(dependent).filter(|to| !is_to_it(to)).cloned().collect();
            set_owners(server, &key_of(dependent), others);
        }
        (Some(_), Some(dependent)) => follow_owners(server, &key_of(dependent), Some(FOREGROUND)),
        (Some(finalizer), None) if !dependents().any(blocks) => {
            set_finalizer(object, finalizer, false)
                .into_iter()
                .for_each(|op| server.perform(op, &Default::default()));
        }
        _ if !is_terminating(object)
            && references(object).any(|to| server.resolve(to).is_none()) =>
        {
            follow_owners(server, key, None)
        }
        _ => {}
    }
}

fn references(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["metadata"]["ownerReferences"]).iter()
}

/// An object goes with its last solid owner. Until then it only loses its references to the others.
fn follow_owners(server: &mut Server, key: &Key, finalizer: Option<&str>) {
    let is_solid =
        |to: &&Value| server.resolve(to).is_some_and(|owner| !has_finalizer(owner, FOREGROUND));
    let solid: Vec<Value> = references(&server.objects[key]).filter(is_solid).cloned().collect();
    if solid.is_empty() {
        server.delete(key, finalizer, Actor::System);
    } else {
        set_owners(server, key, solid);
    }
}

fn set_owners(server: &mut Server, key: &Key, owners: Vec<Value>) {
    let owners = Some(owners).filter(|owners| !owners.is_empty());
    server.patch(key, &json!({"metadata": {"ownerReferences": owners}}), Actor::System).ok();
}

#[test]
fn an_object_stays_for_as_long_as_one_owner_does() {
    for policy in [None, Some(FOREGROUND), Some(ORPHAN)] {
        let mut server = super::Simulation::new(0).server;
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "bystander", "namespace": super::NAMESPACE}});
        server.create(job.clone(), Actor::User).unwrap();
        let mut pod =
            owned(&server.objects[&key_of(&job)], "v1", "Pod", "bystander", &json!({"spec": {}}));
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "name": super::NAMESPACE, "uid": server.namespace()["metadata"]["uid"]});
        support::stand_in::push(&mut pod["metadata"]["ownerReferences"], namespace.clone());
        server.create(pod.clone(), Actor::User).unwrap();

        server.delete(&key_of(&job), policy, Actor::User);
        for object in [&job, &pod, &job] {
            collect_garbage(&mut server, &key_of(object));
        }
        assert!(!server.objects.contains_key(&key_of(&job)), "{policy:?}");
        assert!(references(&server.objects[&key_of(&pod)]).eq([&namespace]), "{policy:?}");
    }
}
