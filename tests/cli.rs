//! The commands that need no cluster, run as a user would.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const CLUSTER: &str = include_str!("../manifests/examples/raycluster.yaml");
const QUEUE: &str = include_str!("../manifests/examples/queue.yaml");

/// The exit code, standard output and standard error.
fn rayquota(arguments: &str, input: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rayquota"));
    command
        .env_clear()
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn workloads(arguments: &str, input: &str) -> Vec<Value> {
    let list: Value =
        serde_json::from_str(&rayquota(&format!("plan -o json {arguments}"), input).1).unwrap();
    assert_eq!((&list["apiVersion"], &list["kind"]), (&json!("v1"), &json!("List")));
    list["items"].as_array().unwrap().clone()
}

#[test]
fn plan_prints_a_table_with_totals() {
    let table = "\
OBJECT             PODSET          PODS   CPU   MEMORY
RayCluster/first   head            1      1     512Mi
                   workers         1      1     512Mi
                   redis-cleanup   1      0.2   256Mi
                   total           3      2.2   1.25Gi
";
    assert_eq!(rayquota("plan -", CLUSTER), (0, table.to_owned(), String::new()));
}

#[test]
fn yaml_and_json_hold_the_same_workloads() {
    let yaml: Value =
        serde_saphyr::from_str(&rayquota("plan -o yaml manifests/examples", "").1).unwrap();
    assert_eq!(yaml["items"], json!(workloads("manifests/examples", "")));
    assert_eq!(yaml["items"].as_array().unwrap().len(), 7);
}

#[test]
fn the_flag_beats_the_file_and_unknown_gates_are_refused() {
    let sets = |arguments: &str, input| {
        workloads(arguments, input)[0]["spec"]["podSets"].as_array().unwrap().len()
    };
    let (from_file, off) = (
        "--config - manifests/examples/raycluster.yaml",
        "featureGates: {KubeRayAccountForRedisCleanup: false}",
    );
    assert_eq!(sets(from_file, off), 2);
    assert_eq!(
        sets(&format!("{from_file} --feature-gates=KubeRayAccountForRedisCleanup=true"), off),
        3
    );
    for (arguments, input) in [("run --feature-gates=Typo=true", ""), ("run --config -", "Typo: 1")]
    {
        let (code, _, message) = rayquota(arguments, input);
        assert!(code != 0 && message.contains("Typo"), "{message}");
    }
}

#[test]
fn plan_says_what_fits_what_waits_and_what_never_can() {
    let huge = CLUSTER.replace("replicas: 1", "replicas: 4");
    let input = [CLUSTER, CLUSTER, &huge, QUEUE].join("---\n");
    let verdicts: Value = workloads("-", &input)
        .iter()
        .map(|w| w["metadata"]["annotations"]["rayquota.dev/verdict"].clone())
        .collect();
    let expected = [
        "fits in ClusterQueue team",
        "waits: flavor default is short of cpu 0.4",
        "can never fit: flavor default is short of cpu 1.2",
    ];
    assert_eq!(verdicts, json!(expected));
}

#[test]
fn a_dump_of_a_cluster_plans_as_its_manifests_do() {
    let mut job: Value =
        serde_saphyr::from_str(include_str!("../manifests/examples/rayjob.yaml")).unwrap();
    let clean = workloads("-", &job.to_string());
    job["metadata"]["uid"] = "1".into();
    job["status"] = json!({"jobDeploymentStatus": "Running"});
    let owner = json!({"apiVersion": "ray.io/v1", "kind": "RayJob", "name": "train", "uid": "1", "controller": true});
    let metadata = json!({"name": "train-abcde", "ownerReferences": [owner]});
    let child = json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": job["spec"]["rayClusterSpec"]});
    assert_eq!(
        workloads(
            "-",
            &json!({"apiVersion": "v1", "kind": "List", "items": [child, job]}).to_string()
        ),
        clean
    );
}

#[test]
fn a_mistake_names_the_file_object_and_field_and_hides_nothing() {
    let broken = CLUSTER.replace("name: first", "name: broken").replacen(
        "memory: 512Mi",
        "memory: 512MB",
        1,
    );
    let (code, table, message) = rayquota("plan - absent.yaml", &[&broken, CLUSTER].join("---\n"));
    assert!(
        code == 1
            && table.contains("RayCluster/first")
            && message.contains("absent.yaml: No such file")
    );
    let named = "standard input: RayCluster/broken: spec.headGroupSpec.template.spec.containers[0].resources.requests.memory: \"512MB\"";
    assert!(message.contains(named), "{message}");
}

#[test]
fn a_slip_for_a_key_that_is_counted_is_an_error() {
    for (file, right, wrong) in [
        (CLUSTER, "replicas", "replica"),
        (CLUSTER, "workerGroupSpecs", "workerGroupSpec"),
        (CLUSTER, "resources", "resource"),
        (CLUSTER, "requests", "request"),
        (QUEUE, "resourceGroups", "resourceGroup"),
    ] {
        let input = file.replace(&format!(" {right}:"), &format!(" {wrong}:"));
        let (code, table, message) = rayquota("plan -", &input);
        assert_eq!((code, table.as_str()), (1, ""), "{wrong}");
        assert!(
            message.contains(&format!(".{wrong} is unknown; did you mean {right}?")),
            "{message}"
        );
    }
}

#[test]
fn plan_says_that_it_leaves_out_dra_devices() {
    let mut cluster: Value = serde_saphyr::from_str(CLUSTER).unwrap();
    cluster["spec"]["workerGroupSpecs"][0]["template"]["spec"]["resourceClaims"] =
        json!([{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]);
    let (code, table, message) = rayquota("plan -", &cluster.to_string());
    assert!(code == 0 && table.contains("and DRA devices, which are not counted"), "{table}");
    assert!(
        message.contains("leave out DRA devices, which the pods of workers claim"),
        "{message}"
    );
}

#[test]
fn what_the_webhook_would_refuse_is_a_warning() {
    let (code, _, message) =
        rayquota("plan -", &CLUSTER.replace("groupName: workers", "groupName: head"));
    assert!(
        code == 0
            && message.starts_with("warning: standard input: RayCluster/first would be refused"),
        "{message}"
    );
}

#[test]
fn a_misspelled_kind_or_name_is_not_passed_over() {
    assert!(
        rayquota("plan -", &CLUSTER.replace("kind: RayCluster", "kind: RayCluser"))
            .2
            .contains("RayCluser/first: apiVersion must be")
    );
    assert!(
        rayquota("plan -", &CLUSTER.replace("name: first", "name: First"))
            .2
            .contains("only lowercase")
    );
}

#[test]
fn names_cannot_steer_the_terminal() {
    let (_, table, message) =
        rayquota("plan -", &CLUSTER.replace("groupName: workers", r#"groupName: "\e[2J""#));
    assert!(table.contains(r"\u{1b}[2j") && !(table + &message).contains('\x1b'));
}

#[test]
fn completion_knows_the_commands() {
    assert!(rayquota("completion bash", "").1.contains("--feature-gates"));
}

#[test]
fn plan_counts_optional_workers_apart() {
    let planned = workloads("-", include_str!("../manifests/examples/shrinkable.yaml"));
    assert_eq!(planned[0]["spec"]["podSets"][1]["count"], 0);
    let bursts = &planned[0]["metadata"]["annotations"]["rayquota.dev/planned-bursts"];
    assert_eq!(bursts, r#"{"workers":8}"#);
}

#[test]
fn plan_warns_of_a_notice_that_would_be_refused_or_of_no_use() {
    let example = include_str!("../manifests/examples/notice/rayjob.yaml");
    let warnings = |from: &str, to: &str| rayquota("plan -", &example.replace(from, to)).2;
    assert_eq!(warnings("", ""), "");
    assert!(warnings("2.61.0", "2.52.0").contains("too old to use an eviction notice"));
    assert!(warnings("notice: 2m", "notice: 1d").contains("may be at most 5m"));
}

#[test]
fn a_repeated_key_is_a_warning_and_the_last_one_wins() {
    let repeated = CLUSTER.replace("  name: first", "  name: zeroth\n  name: first");
    let (code, table, message) = rayquota("plan -", &repeated);
    assert_eq!((code, table), (0, rayquota("plan -", CLUSTER).1));
    assert!(message.contains("the key .metadata.name is repeated"), "{message}");
}

#[test]
fn plan_names_what_could_still_keep_an_object_that_fits_from_starting() {
    for (from, to, proviso) in [
        (
            "  namespaceSelector: {}\n",
            "",
            "if that queue has a namespaceSelector that selects default",
        ),
        (
            "  clusterQueue:",
            "  stopPolicy: Hold\n  clusterQueue:",
            "once its queue is no longer stopped",
        ),
        (
            "kind: ResourceFlavor",
            "kind: Ignored",
            "if ResourceFlavor default, which is not among the inputs, suits its pods",
        ),
    ] {
        let planned = workloads("-", &format!("{CLUSTER}\n---\n{}", QUEUE.replace(from, to)));
        let verdict = &planned[0]["metadata"]["annotations"]["rayquota.dev/verdict"];
        assert_eq!(*verdict, format!("fits in ClusterQueue team, {proviso}"));
    }
}

#[test]
fn plan_follows_kueues_configuration_and_cohorts() {
    let verdict = |documents: &[&str]| {
        let planned = workloads("-", &documents.join("\n---\n"));
        planned[0]["metadata"]["annotations"]["rayquota.dev/verdict"].as_str().unwrap().to_owned()
    };
    let on_disk = CLUSTER.replacen("memory: 512Mi", "memory: 512Mi, ephemeral-storage: 1Gi", 1);
    let file = "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, resources: {excludeResourcePrefixes: [ephemeral]}}";
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"controller_manager_config.yaml": file}});
    assert!(verdict(&[&on_disk, QUEUE]).contains("no quota for ephemeral-storage, unless"));
    for configuration in [file, &map.to_string()] {
        assert_eq!(verdict(&[&on_disk, QUEUE, configuration]), "fits in ClusterQueue team");
    }

    let huge = CLUSTER.replace("replicas: 1", "replicas: 4");
    let member = QUEUE.replace("  namespaceSelector:", "  cohortName: all\n  namespaceSelector:");
    let lender = member.replace("team", "other").replace("kind: LocalQueue", "kind: Ignored");
    assert!(verdict(&[&huge, &member]).ends_with("has queues that are not among the inputs"));
    assert_eq!(verdict(&[&huge, &member, &lender]), "fits in ClusterQueue team by borrowing");
}

#[test]
fn a_whole_number_may_have_a_point() {
    let pointed = CLUSTER.replace("replicas: 1", "replicas: 1.0");
    assert_eq!(workloads("-", &pointed), workloads("-", CLUSTER));
}
