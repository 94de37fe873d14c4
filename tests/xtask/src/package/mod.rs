//! What a release ships: the NAR, the jar, the Spark job, and a tarball for each platform.

mod archives;
mod build;
mod manual;
mod tarball;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
pub use archives::{Archives, Bridge, Payload};
pub use build::{Build, Platform};
use sha2::{Digest, Sha256};
pub use tarball::write_tarball;

use crate::prerequisites::{self, JDK, MAVEN, ZIGBUILD};
use crate::{step, tools};

#[derive(clap::Args)]
pub struct Options {
    /// Build for every Linux platform of a release, with cargo-zigbuild, instead of for this machine
    #[arg(long, conflicts_with_all = ["debug", "platform"])]
    release: bool,

    /// As --release, for these platforms
    #[arg(long, value_delimiter = ',', conflicts_with = "debug")]
    platform: Vec<Platform>,

    /// Also pack a platform that another machine built, from a folder that has the platform's name
    #[arg(long, value_name = "FOLDER")]
    prebuilt: Vec<PathBuf>,

    /// Pack a debug build
    #[arg(long)]
    debug: bool,

    /// Where the packages go [default: target/dist]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let platforms = if options.release { &Platform::LINUX[..] } else { &options.platform };
    prerequisites::check(if platforms.is_empty() { &[JDK, MAVEN] } else { &[JDK, MAVEN, ZIGBUILD] })?;
    let tools = tools::all()?;
    let mut builds =
        platforms.iter().map(|&platform| Build::portable(&tools, platform)).collect::<Result<Vec<_>, _>>()?;
    if builds.is_empty() {
        builds.push(Build::shared(options.debug)?);
    }
    for folder in &options.prebuilt {
        builds.push(Build::prebuilt(folder)?);
    }

    // Only a library of this machine's platform can be asked for its flags.
    let native = match builds.iter().find(|build| Platform::host().is_ok_and(|host| host == build.platform)) {
        Some(build) => build.clone(),
        None => Build::shared(true)?,
    };
    let specs = tools.iter().map(|tool| native.describe(tool)).collect::<Result<Vec<_>, _>>()?;

    step("Packing");
    let out = options.out.clone().unwrap_or_else(|| harness::target_dir().join("dist"));
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    let Archives { nar, jar, spark_jar } = Archives::write(&specs, &builds, &out)?;
    let mut files = vec![nar, jar, spark_jar];
    for build in &builds {
        files.push(write_tarball(build, &specs, &out)?);
    }
    write_checksums(&out, &files)?;
    files.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

/// Writes `SHA256SUMS` into `folder`, for `sha256sum --check` there.
fn write_checksums(folder: &Path, files: &[PathBuf]) -> anyhow::Result<()> {
    let mut lines = String::new();
    for file in files {
        lines += &format!("{:x}  {}\n", Sha256::digest(fs::read(file)?), file.strip_prefix(folder)?.display());
    }
    Ok(fs::write(folder.join("SHA256SUMS"), lines)?)
}

/// Copies a file with its mode, and makes the folders above the copy.
fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
