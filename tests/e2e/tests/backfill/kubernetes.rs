//! conf/kubernetes-job.yaml, as far as it can be tried without a cluster.

use std::path::PathBuf;

use harness::process::{run, spawn};
use harness::{Scratch, cassandra, java, maven, python};
use serde_json::Value;

use crate::support::Table;

fn manifest() -> PathBuf {
    harness::workspace().join("conf/kubernetes-job.yaml")
}

#[test]
#[ignore = "needs Python and pip; `cargo xtask test --matrix` runs it"]
fn the_job_fits_the_apis_schema() {
    let python = || python::with("kubernetes-validate", "1.37.0");
    let validate = |file| run(python().args(["-m", "kubernetes_validate", "--strict", "-k", "1.33"]).arg(file));
    validate(manifest()).succeeds().says("passed for resource job");

    let scratch = Scratch::new();
    let misspelt = std::fs::read_to_string(manifest()).unwrap().replace("completionMode", "completionMood");
    validate(scratch.write("job.yaml", misspelt)).exits_with(1).says("completionMood");
}

#[test]
fn the_jobs_pods_together_send_every_row_once() {
    let mut to_json = java::helper("YamlToJson", &maven::cassandra(cassandra::VERSIONS[0]).class_path());
    let job: Value = serde_json::from_str(&run(to_json.arg(manifest())).succeeds().stdout).unwrap();
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    let words = ["command", "args"].iter().flat_map(|key| container[key].as_array().unwrap());
    let words: Vec<_> = words.map(|word| word.as_str().unwrap()).collect();

    let table = Table::of_numbers(500);
    let own = [table.flags(), vec!["--data-dir".to_owned(), "data".to_owned()]].concat();
    let pod = |index: u64| {
        let arguments = words[1..].iter().map(|word| {
            let ours = own.chunks(2).find(|pair| word.starts_with(&format!("{}=", pair[0])));
            ours.map_or_else(|| word.replace("$(JOB_COMPLETION_INDEX)", &index.to_string()), |pair| pair.join("="))
        });
        spawn(table.scratch.tool(words[0]).args(arguments))
    };
    let pods: Vec<_> = (0..job["spec"]["completions"].as_u64().unwrap()).map(pod).collect();
    for pod in pods {
        pod.wait().succeeds();
    }
    assert_eq!(table.assert_sent(0..500), 0);
}
