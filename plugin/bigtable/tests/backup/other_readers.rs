//! The programs that Egnyte's scripts use read what we write.

use harness::{bigtable, java, process};
use serde_json::Value;

use crate::support::{EMULATOR, Lab, TABLES, expected, expected_cells, sorted};

const SHOW_RULES: &str = "
import json, pickle, sys
show = lambda rule: rule and type(rule.to_pb()).to_json(rule.to_pb(), indent=None)
print(json.dumps([{name: show(rule) for name, rule in pickle.load(open(path, 'rb')).items()} for path in sys.argv[1:]]))
";

#[test]
fn hadoop_reads_our_parts() {
    let lab = Lab::restored();
    let parts = lab.parts(&format!("{}/users", lab.export("")));
    let mut hadoop = java::helper("SequenceFiles", &bigtable::hbase().class_path());
    let printed = process::run(hadoop.arg("print").args(parts)).succeeds().stdout;
    assert_eq!(sorted(printed.lines().map(str::to_owned)), expected_cells("users"));
}

#[test]
#[ignore = "needs Python and pip; `cargo xtask test --matrix` runs it"]
fn python_loads_the_same_rules_from_our_pickles_as_from_its_own() {
    let lab = Lab::restored();
    let rules = |backup: &str| -> Value {
        let files = TABLES.map(|table| lab.file(&format!("{backup}/{table}/{table}.families")));
        let shown = process::run(bigtable::python().args(["-c", SHOW_RULES]).args(files)).succeeds();
        serde_json::from_str(&shown.stdout).unwrap()
    };
    let ours = rules(&lab.export(""));
    assert_eq!(ours[1].as_object().unwrap().len(), expected()["users"]["families"].as_object().unwrap().len());
    assert_eq!(ours, rules(crate::support::FIXTURE));
}

#[test]
#[ignore = "needs JDK 8 and 150 MB of jars; `cargo xtask test --matrix` runs it"]
fn googles_jar_imports_our_export() {
    let lab = Lab::restored();
    let backup = lab.export("--tables users");
    // The jar creates no table, and the first step of a sharded import does nothing else.
    lab.import(&backup, "--rename users=theirs --shard 0/1 --step plan").succeeds();
    let mut job = bigtable::google_job("import", &EMULATOR);
    job.args(["--project=p", "--bigtableTableId=theirs", &format!("--bigtableInstanceId={}", lab.instance)]);
    job.arg(format!("--tempLocation={}", lab.scratch.join("temp").display()));
    process::run(job.arg(format!("--sourcePattern={}/users/part-*", lab.file(&backup).display()))).succeeds();
    assert_eq!(lab.cells("theirs"), expected_cells("users"));
}
