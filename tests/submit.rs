//! `rayquota submit --dry-run`, with no cluster.

use std::fs;
use std::io::{Cursor, Read};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../manifests/examples/rayjob.yaml");

/// The objects that it would create, the RayJob last; or the refusal.
fn submit_in(folder: &Path, flags: &str) -> Result<Vec<Value>, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rayquota"));
    command
        .env_clear()
        .current_dir(folder)
        .args(["submit", "--dry-run"])
        .args(flags.split_whitespace());
    let output = command.args(["--", "python", "job.py"]).output().unwrap();
    if output.status.success() {
        Ok(serde_saphyr::from_str_multiple(str::from_utf8(&output.stdout).unwrap()).unwrap())
    } else {
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

fn folder_with(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

/// With `changes` merged into the example's spec as `job.json`.
fn job(flags: &str, changes: Value) -> Result<Value, String> {
    let mut manifest: Value = serde_saphyr::from_str(EXAMPLE).unwrap();
    json_patch::merge(&mut manifest["spec"], &changes);
    let folder = folder_with(&[("job.json", manifest.to_string().as_bytes())]);
    submit_in(folder.path(), flags).map(|mut objects| objects.pop().unwrap())
}

fn runtime_env(job: &Value) -> Value {
    serde_saphyr::from_str(job["spec"]["runtimeEnvYAML"].as_str().unwrap()).unwrap()
}

/// The flag, the TTL, and each rule as `policy@seconds`.
fn cleanup(flags: &str, changes: Value) -> String {
    let spec = job(flags, changes).unwrap()["spec"].take();
    let rules = spec["deletionStrategy"]["deletionRules"].as_array().into_iter().flatten();
    let rules = rules.map(|rule| {
        format!(" {}@{}", rule["policy"].as_str().unwrap(), rule["condition"]["ttlSeconds"])
    });
    format!(
        "{} {}{}",
        spec["shutdownAfterJobFinishes"],
        spec["ttlSecondsAfterFinished"],
        rules.collect::<String>()
    )
}

#[test]
fn only_the_entrypoint_is_required() {
    let job = job("", json!({})).unwrap();
    assert_eq!(
        job["metadata"]["labels"],
        json!({"kueue.x-k8s.io/queue-name": "default", "rayquota.dev/submitted": "true"})
    );
    assert!(job["metadata"]["name"].as_str().unwrap().starts_with("job-"));
    assert_eq!(job["spec"]["entrypoint"], "python job.py");
}

#[test]
fn flags_shape_the_job_and_beat_the_file() {
    let flags = "--name n --queue q --priority-class p --submitter-backoff-limit 0 -n team --image i --worker-replicas 3 --head-cpu 500m --worker-gpu 2";
    for source in ["", "-f job.json"] {
        let job = job(&format!("{flags} {source}"), json!({"submissionMode": "InteractiveMode"}))
            .unwrap();
        let (head, workers) =
            ("/spec/rayClusterSpec/headGroupSpec", "/spec/rayClusterSpec/workerGroupSpecs/0");
        for (pointer, value) in [
            ("/metadata/name".to_owned(), json!("n")),
            ("/metadata/namespace".to_owned(), json!("team")),
            ("/metadata/labels/kueue.x-k8s.io~1queue-name".to_owned(), json!("q")),
            ("/metadata/labels/kueue.x-k8s.io~1priority-class".to_owned(), json!("p")),
            ("/spec/submitterConfig/backoffLimit".to_owned(), json!(0)),
            (format!("{head}/template/spec/containers/0/resources/requests/cpu"), json!("500m")),
            (format!("{workers}/replicas"), json!(3)),
            (format!("{workers}/template/spec/containers/0/image"), json!("i")),
            (
                format!("{workers}/template/spec/containers/0/resources/limits/nvidia.com~1gpu"),
                json!("2"),
            ),
        ] {
            assert_eq!(job.pointer(&pointer), Some(&value), "{source} {pointer}");
        }
        assert_ne!(job["spec"]["submissionMode"], "InteractiveMode");
    }
}

#[test]
fn cleanup_flags_become_a_policy_for_every_ending() {
    let week = "null null DeleteCluster@0 DeleteCluster@0 DeleteSelf@604800 DeleteSelf@604800";
    for (flags, expected) in [
        ("", "true null"),
        ("--shutdown-after-job-finishes --ttl-seconds-after-finished 60", "true 60"),
        ("--shutdown-after-job-finishes=false", "false null"),
        ("--deletion-policy DeleteNone", "false null"),
        (
            "--deletion-policy DeleteWorkers --ttl-seconds-after-finished 5",
            "null null DeleteWorkers@5 DeleteWorkers@5",
        ),
        (
            "--deletion-policy DeleteSelf --shutdown-after-job-finishes",
            "null null DeleteSelf@0 DeleteSelf@0",
        ),
        ("--keep-for 7d", week),
        ("-f job.json", week),
        ("-f job.json --shutdown-after-job-finishes", "true null"),
    ] {
        assert_eq!(cleanup(flags, json!({})), expected, "{flags}");
    }
    let older = json!({"deletionRules": null, "onSuccess": {"policy": "DeleteSelf"}, "onFailure": {"policy": "DeleteWorkers"}});
    assert_eq!(
        cleanup("-f job.json", json!({"deletionStrategy": older})),
        "null null DeleteSelf@0 DeleteWorkers@0"
    );
    assert_eq!(cleanup("-f job.json", json!({"deletionStrategy": null})), "true null");
}

#[test]
fn contradictions_and_mistakes_are_refused_by_name() {
    let (same, borrows) =
        (json!({}), json!({"rayClusterSpec": null, "clusterSelector": {"ray.io/cluster": "c"}}));
    for (flags, changes, named) in [
        ("--ttl-seconds-after-finished 0", &same, "a TTL delays a deletion"),
        (
            "--ttl-seconds-after-finished 9 --deletion-policy DeleteNone",
            &same,
            "a TTL delays a deletion",
        ),
        (
            "--shutdown-after-job-finishes --deletion-policy DeleteWorkers",
            &same,
            "which keeps the cluster",
        ),
        ("--shutdown-after-job-finishes=false --keep-for 1h", &same, "contradicts --keep-for"),
        ("--keep-for 1m --ttl-seconds-after-finished 61", &same, "longer than --keep-for"),
        ("--keep-for 7d --deletion-policy DeleteSelf", &same, "cannot be used with"),
        ("--keep-for 7", &same, "such as 7d"),
        ("--name Big_Job", &same, "lowercase letters"),
        ("--head-cpu 2cores", &same, "is not a quantity"),
        ("--runtime-env-json [1]", &same, "--runtime-env-json: expected a mapping"),
        ("--working-dir nowhere", &same, "cannot send nowhere"),
        ("-f job.json --worker-replicas 5", &same, "minReplicas and maxReplicas, 0 and 4"),
        ("-f job.json --ttl-seconds-after-finished 9", &same, "deletionRules exclude a TTL"),
        (
            "-f job.json --deletion-policy DeleteWorkers",
            &json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}}),
            "autoscales",
        ),
        (
            "-f job.json",
            &json!({"rayClusterSpec": {"workerGroupSpecs": 3}}),
            "spec.rayClusterSpec.workerGroupSpecs",
        ),
        (
            "-f job.json",
            &json!({"deletionStrategy": {"deletionRules": [{"policy": "DeleteSelf", "condition": {"jobStatus": "STOPPED"}}]}}),
            "deletionRules[0] needs",
        ),
        (
            "-f job.json",
            &json!({"submitterPodTemplate": {"spec": {"containers": [{"command": ["old"]}]}}}),
            "would ignore the entrypoint",
        ),
        (r#"--runtime-env-json {"pip":"absent.txt"}"#, &same, "requirements: absent.txt"),
        (r#"--runtime-env-json {"py_modules":["lib"]}"#, &same, "py_modules names lib"),
        (r#"--runtime-env-json {"env_vars":{"N":3}}"#, &same, "env_vars.N is 3"),
        ("-f job.json", &borrows, "clusterSelector"),
        ("-f job.json --deletion-policy DeleteNone --working-dir .", &borrows, "borrows"),
    ] {
        let refusal = job(flags, changes.clone()).unwrap_err();
        assert!(refusal.contains(named), "{flags}: {refusal}");
    }
}

#[test]
fn the_working_directory_travels_without_what_is_ignored() {
    let folder = folder_with(&[
        ("job.py", b"print(1)"),
        (".gitignore", b"*.log\r\n/data/\r\n!keep.log\r\n"),
        (".git/config", b""),
        ("env.yaml", b"working_dir: .\nexcludes: [env.yaml]\npip: [torch]"),
        ("data/big", b""),
        ("lib/run.log", b""),
        ("lib/keep.log", b""),
    ]);
    symlink("job.py", folder.path().join("link.py")).unwrap();
    let [files, job] = &submit_in(folder.path(), "--runtime-env env.yaml").unwrap()[..] else {
        panic!()
    };
    let zipped =
        BASE64_STANDARD.decode(files["binaryData"]["working-dir.zip"].as_str().unwrap()).unwrap();
    let mut archive = zip::ZipArchive::new(Cursor::new(zipped)).unwrap();
    let mut found = Vec::new();
    for index in 0..archive.len() {
        let (mut entry, mut content) = (archive.by_index(index).unwrap(), String::new());
        entry.read_to_string(&mut content).unwrap();
        found.push(format!(
            "{}:{}",
            entry.mangled_name().unwrap().strip_prefix("working-dir").unwrap().display(),
            content.len()
        ));
    }
    assert_eq!(found, [".gitignore:26", "job.py:8", "lib:0", "lib/keep.log:0", "link.py:8"]);
    let env = runtime_env(job);
    assert_eq!(
        (&env["working_dir"], &env["pip"]),
        (&json!("file:///rayquota/working-dir.zip"), &json!(["torch"]))
    );
}

#[test]
fn a_folder_that_cannot_travel_is_refused_with_the_cause() {
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(2 << 20).collect();
    let refusal =
        submit_in(folder_with(&[("model.bin", &noise)]).path(), "--working-dir .").unwrap_err();
    assert!(
        ["2048 KiB", "model.bin", "in the image"].iter().all(|part| refusal.contains(part)),
        "{refusal}"
    );

    let folder = folder_with(&[("project/job.py", b""), ("private", b"")]);
    symlink("../private", folder.path().join("project/link")).unwrap();
    assert!(
        submit_in(folder.path(), "--working-dir project").unwrap_err().contains("link is a link")
    );
}

#[test]
fn requirement_files_travel_as_text() {
    let folder = folder_with(&[
        ("env.yaml", b"pip: needs.txt\nuv: {packages: needs.txt}\nconda: conda.yml"),
        ("needs.txt", "\u{feff}# pinned\r\ntorch==2.1\r\n\r\nnumpy\r\n".as_bytes()),
        ("conda.yml", b"dependencies: [pip]"),
    ]);
    let needs = json!(["torch==2.1", "numpy"]);
    assert_eq!(
        runtime_env(&submit_in(folder.path(), "--runtime-env env.yaml").unwrap()[0]),
        json!({"pip": needs, "uv": {"packages": needs}, "conda": {"dependencies": ["pip"]}})
    );
}

#[test]
fn a_working_directory_keeps_the_files_own_environment() {
    let own = json!({"runtimeEnvYAML": "pip: [torch]\nexcludes: [job.json]"});
    let remote = job("-f job.json --working-dir s3://bucket/code.zip", own.clone()).unwrap();
    assert_eq!(
        runtime_env(&remote),
        json!({"pip": ["torch"], "excludes": ["job.json"], "working_dir": "s3://bucket/code.zip"})
    );
    assert!(job("-f job.json --working-dir .", own).unwrap_err().contains("all are ignored"));
}

#[test]
fn an_exported_job_keeps_nothing_of_its_earlier_run() {
    let mut exported = job("--working-dir .", json!({})).unwrap();
    exported["metadata"]["annotations"] =
        json!({"rayquota.dev/parked-policy": r#"{"shutdownAfterJobFinishes":false}"#});
    let folder = folder_with(&[("old.json", exported.to_string().as_bytes())]);
    assert!(
        submit_in(folder.path(), "-f old.json").unwrap_err().contains("give --working-dir again")
    );

    let [files, again] = &submit_in(folder.path(), "-f old.json --working-dir .").unwrap()[..]
    else {
        panic!()
    };
    assert_eq!(again["spec"]["shutdownAfterJobFinishes"], false);
    assert!(!again.to_string().contains("parked-policy"));
    assert_eq!(
        again["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["volumes"],
        json!([{"name": "rayquota-working-dir", "configMap": {"name": files["metadata"]["name"]}}])
    );
}

#[test]
fn a_job_can_start_on_fewer_workers_than_it_wants() {
    let flags = "--min-workers 2 --worker-replicas 8 --burst-priority-class spare";
    let made = job(flags, json!({})).unwrap();
    let workers = &made["spec"]["rayClusterSpec"]["workerGroupSpecs"][0];
    assert_eq!((&workers["minReplicas"], &workers["replicas"]), (&json!(2), &json!(8)));
    assert_eq!(made["metadata"]["annotations"]["rayquota.dev/burst-priority-class"], "spare");
    let refusal = job("--min-workers 3 --worker-replicas 2", json!({})).unwrap_err();
    assert!(refusal.contains("--min-workers is 3"), "{refusal}");
}

#[test]
fn memory_too_small_to_be_meant_is_refused() {
    for flags in ["--worker-memory 16", "--head-memory 512m", "--worker-memory 16M"] {
        assert!(job(flags, json!({})).unwrap_err().contains("too little for Ray"), "{flags}");
    }
    let container = json!({"name": "ray", "resources": {"limits": {"memory": 16}}});
    let head = json!({"headGroupSpec": {"template": {"spec": {"containers": [container]}}}});
    let refusal = job("-f job.json", json!({"rayClusterSpec": head})).unwrap_err();
    assert!(refusal.contains("the memory limit of head: 16 bytes"), "{refusal}");
    assert!(job("--worker-memory 64Mi", json!({})).is_ok());
}

#[test]
fn a_job_can_ask_for_notice() {
    let made = job("--eviction-notice 2m --burst-priority-class spare", json!({})).unwrap();
    assert_eq!(made["metadata"]["annotations"]["rayquota.dev/eviction-notice"], "2m");
    assert_eq!(made["metadata"]["annotations"]["rayquota.dev/burst-priority-class"], "spare");
    assert!(job("--eviction-notice 120", json!({})).unwrap_err().contains("such as 90s or 2m"));
}
