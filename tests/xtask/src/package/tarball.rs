//! The binaries of one platform, laid out as under /usr/local.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use harness::{Scratch, workspace};
use plugin_api::CommandSpec;

use super::{Build, copy, manual, write_checksums};
use crate::execute;
use crate::tools::{BACKFILL, VERSION};

pub fn write_tarball(build: &Build, tools: &[CommandSpec], out: &Path) -> anyhow::Result<PathBuf> {
    let name = format!("{BACKFILL}-{VERSION}-{}", build.platform);
    let scratch = Scratch::new();
    let root = scratch.join(&name);
    let mut binaries = Vec::new();
    for tool in tools {
        let binary = root.join("bin").join(tool.name.as_str());
        copy(&build.folder.join(tool.name.as_str()), &binary)?;
        binaries.push(binary);
        manual::write(tool, &root.join("share"))?;
    }
    copy(&workspace().join("LICENSE"), &root.join("share/doc").join(BACKFILL).join("LICENSE"))?;
    write_checksums(&root, &binaries)?;

    let archive = out.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    if cfg!(target_os = "linux") {
        // Whoever unpacks as root must not get files that belong to the builder's user id.
        tar.args(["--owner=0", "--group=0"]);
    }
    execute(tar.arg("-czf").arg(path::absolute(&archive)?).arg("-C").arg(scratch.path()).arg(name))?;
    Ok(archive)
}
