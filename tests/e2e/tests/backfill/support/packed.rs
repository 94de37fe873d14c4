//! The packages, made once from the debug build by the code that makes a release's.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use harness::target_dir;
use xtask::package::{Bridge, Build, write_tarball};
use xtask::tools::BACKFILL;

pub struct Packed {
    pub nar: PathBuf,
    pub jar: PathBuf,
    pub tarball: PathBuf,
}

pub fn bridge() -> &'static Bridge {
    static BRIDGE: LazyLock<Bridge> = LazyLock::new(|| Bridge::compile().expect("the bridge compiles"));
    &BRIDGE
}

pub fn packed() -> &'static Packed {
    static PACKED: LazyLock<Packed> = LazyLock::new(|| pack().expect("the packages can be made"));
    &PACKED
}

fn pack() -> anyhow::Result<Packed> {
    let out = target_dir().join("test-dist");
    fs::create_dir_all(&out)?;
    let build = Build::for_host(&[BACKFILL.to_owned()], true)?;
    let spec = build.describe(BACKFILL)?;
    let payload = bridge().carrying(BACKFILL, &spec, std::slice::from_ref(&build))?;
    Ok(Packed {
        nar: payload.write_nar(&out)?,
        jar: payload.write_jar(&out)?,
        tarball: write_tarball(&build, &[spec], &out)?,
    })
}
