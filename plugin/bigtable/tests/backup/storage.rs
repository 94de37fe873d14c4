use harness::s3::S3;

use crate::fake_gcs;
use crate::support::{Lab, row};

/// With a part large enough to go up, and to come down, in several pieces.
fn round_trip(bucket: &str, variables: &[(&str, &str)]) {
    let (mut lab, mut rng) = (Lab::restored(), fastrand::Rng::with_seed(1));
    let noise = |key| row(&format!("{key:02}"), [(0..30_000).flat_map(|_| rng.u128(..).to_be_bytes()).collect()]);
    lab.make_backup(&[(0..12).map(noise).collect()]);
    lab.import("made", "").succeeds();
    lab.bucket = bucket.to_owned();
    lab.variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    lab.run("export --concurrency 1 --shard 0/1 --step plan").succeeds();
    lab.run("export --shard 0/1").succeeds();
    let backup = lab.export("--shard 0/1 --step finish");
    lab.run("list").succeeds().says(&format!("{backup}  complete"));
    lab.verify(&backup).succeeds();
    lab.move_to_new_instance();
    // The manifest's checksum vouches for the large table.
    lab.import(&backup, "").succeeds();
    lab.assert_holds_fixture();
}

#[test]
fn a_backup_goes_through_s3() {
    round_trip(&format!("s3://{}/nested/folder", S3::BUCKET), &S3::start().variables());
}

#[test]
fn a_backup_goes_through_a_stand_in_for_gcs() {
    round_trip("backups", &[("STORAGE_EMULATOR_HOST", &fake_gcs::start())]);
}
