use crate::support::{FIXTURE, Lab, TABLES, expected_cells, row};

#[test]
fn a_recorded_backup_restores_with_the_flags_of_the_scripts() {
    let lab = Lab::new();
    lab.import(FIXTURE, "--beam_jar_path x.jar --bigtable_cluster_id c").succeeds().says("is not used");
    lab.assert_holds_fixture();
    lab.verify(FIXTURE).succeeds().says("no manifest");
}

#[test]
fn export_and_import_change_no_cell_and_no_rule() {
    let mut lab = Lab::restored();
    let backup = lab.export("");
    // Egnyte's importer takes any other name here for a table.
    assert_eq!(lab.names_in(&backup), [TABLES[0], "this_backup_went_ok", TABLES[1]]);
    lab.verify(&backup).succeeds();
    lab.run("list").succeeds().says(&format!("{backup}  complete")).says(FIXTURE);
    assert_ne!(lab.export(""), backup);
    lab.move_to_new_instance();
    lab.import(&backup, "").succeeds();
    lab.assert_holds_fixture();
}

#[test]
fn tables_rows_and_versions_can_be_chosen() {
    let lab = Lab::restored();
    let in_range = |cell: &String| ("[\"7573657230303130".."[\"7573657230303230").contains(&cell.as_str());
    let range = r"--start-row user0010 --stop-row user002\x30";
    let wanted: Vec<_> = expected_cells("users").into_iter().filter(in_range).collect();
    assert!(!wanted.is_empty());
    lab.import(&lab.export(&format!("--tables users {range}")), "--rename users=a").succeeds();
    lab.import(FIXTURE, &format!("--table_id_prefix us --rename users=b {range}")).succeeds();
    assert_eq!([lab.cells("a"), lab.cells("b")], [wanted.clone(), wanted]);

    lab.import(&lab.export("--tables users --max-versions 1"), "--rename users=newest").succeeds();
    let column = |cell: &String| cell.split(',').take(3).collect::<String>();
    let (all, newest) = (expected_cells("users"), lab.cells("newest"));
    let columns: std::collections::BTreeSet<_> = all.iter().map(column).collect();
    assert!(newest.len() == columns.len() && newest.len() < all.len());
    lab.run("export --tables usres").exits_with(3).says("did you mean users?");
    lab.run("export --start-row b --stop-row a").exits_with(2);
}

#[test]
fn an_existing_table_is_left_alone() {
    let lab = Lab::new();
    lab.import(FIXTURE, "--tables events.v1-eu --rename events.v1-eu=users").succeeds();
    lab.import(FIXTURE, "").exits_with(1).says("the table users exists, and was skipped");
    assert_eq!(lab.cells("users"), expected_cells(TABLES[0]));
    assert_eq!(lab.cells(TABLES[0]), expected_cells(TABLES[0]));
    lab.import(FIXTURE, "").exits_with(1).says("the table events.v1-eu exists");
}

#[test]
fn a_dry_run_writes_nothing() {
    let lab = Lab::new();
    lab.import(FIXTURE, "--dry-run").succeeds().says("Would create users from 3 part files");
    assert!(lab.families("users").is_none() && !lab.scratch.join("data").exists());
    lab.import(FIXTURE, "").succeeds();
    lab.run("export --dry-run").succeeds().says("Would export users");
    assert_eq!(lab.names_in(""), [FIXTURE]);
}

#[test]
fn an_empty_table_comes_back() {
    let lab = Lab::new();
    lab.make_backup(&[vec![]]);
    lab.import("made", "").succeeds();
    lab.import(&lab.export(""), "--rename t=u").succeeds();
    assert!(lab.families("u").is_some() && lab.cells("u").is_empty());
}

#[test]
fn rates_are_kept() {
    let lab = Lab::new();
    lab.make_backup(&[(0..100).map(|key| row(&format!("{key:03}"), [vec![0; 1000]])).collect()]);
    assert!(lab.import("made", "--max-rows-per-second 100").succeeds().elapsed.as_millis() >= 900);
    assert!(lab.run("export --max-bytes-per-second 100kB").succeeds().elapsed.as_millis() >= 900);
}
