use std::fs;

use crate::support::{FIXTURE, Lab, TABLES, expected_cells};

#[test]
fn a_missing_marker_is_never_a_success() {
    let lab = Lab::new();
    fs::remove_file(lab.file(FIXTURE).join("this_backup_went_ok")).unwrap();
    lab.verify(FIXTURE).exits_with(1);
    lab.import(FIXTURE, "").exits_with(3).says("this_backup_went_ok is missing");
    assert_eq!(lab.families("users"), None);
    lab.import(FIXTURE, "--force").exits_with(1);
    lab.assert_holds_fixture();
    lab.import("2020", "").exits_with(3).says("holds no backup");
}

#[test]
fn a_damaged_part_spares_the_others_and_can_be_mended() {
    let lab = Lab::new();
    let part = lab.file(FIXTURE).join("users/part-00002-of-00003");
    let whole = fs::read(&part).unwrap();
    fs::write(&part, &whole[..3000]).unwrap();
    lab.import(FIXTURE, "").exits_with(1).says("part-00002-of-00003: it is cut short");
    assert_eq!(lab.cells(TABLES[0]), expected_cells(TABLES[0]));
    fs::remove_file(&part).unwrap();
    lab.verify(FIXTURE).exits_with(1).says("lacks part-00002-of-00003");
    fs::write(&part, whole).unwrap();
    lab.import(FIXTURE, "").succeeds();
    lab.assert_holds_fixture();
}

#[test]
fn the_manifest_shows_what_the_format_cannot() {
    const HEADER_BYTES: usize = 157;
    let mut lab = Lab::restored();
    let backup = lab.export("--concurrency 1");
    lab.move_to_new_instance();
    let part = lab.file(&backup).join("users/part-00000-of-00001");
    let mut bytes = fs::read(&part).unwrap();
    fs::write(&part, &bytes[..HEADER_BYTES]).unwrap();
    lab.verify(&backup).exits_with(1).says("has 157 bytes, but the manifest says");
    lab.import(&backup, "").exits_with(3).says("has 157 bytes");

    // Another sync marker throughout makes a valid file of the same size.
    bytes[HEADER_BYTES - 1] ^= 1;
    bytes[HEADER_BYTES + 19] ^= 1;
    fs::write(&part, bytes).unwrap();
    lab.verify(&backup).exits_with(1).says("crc32c");

    fs::remove_dir_all(lab.file(&backup).join("users")).unwrap();
    lab.import(&backup, "").exits_with(3).says("users.families is missing");
    fs::write(lab.file(&backup).join("events.v1-eu/manifest.json"), r#"{"format": 2}"#).unwrap();
    lab.verify(&backup).exits_with(1).says("it has format 2");
}

#[test]
fn a_backup_of_some_rows_or_versions_says_so() {
    let lab = Lab::restored();
    let backup = lab.export("--tables users --start-row u --max-versions 1");
    for run in [lab.verify(&backup), lab.import(&backup, "--rename users=some")] {
        run.succeeds().says("users was exported with --start-row 'u'").says("with --max-versions 1");
    }
    lab.run("list").succeeds().says("users  (only --start-row 'u' --max-versions 1)");
}

#[test]
fn a_mistyped_folder_is_not_listed_as_empty() {
    let mut lab = Lab::new();
    lab.bucket += "s";
    lab.run("list").exits_with(3).says("there is no folder");
}
