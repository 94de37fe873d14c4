//! Compiles the tools and the shim for a platform.

use std::env::consts::{ARCH, OS};
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use harness::build::cargo;
use harness::target_dir;
use plugin_api::CommandSpec;

use crate::tools::{self, SHIM};
use crate::{execute, step};

const OLDEST_GLIBC: &str = "2.17";
/// The programs that show the benchmarks what the servers allow.
const YARDSTICKS: [&str; 2] = ["bare", "bigtable-yardstick"];

/// The bridge's `NativeLibraries` arrives at the same names.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    #[value(name = "linux-x86_64")]
    LinuxIntel,
    #[value(name = "linux-aarch64")]
    LinuxArm,
    #[value(name = "linux-x86_64-musl")]
    MuslIntel,
    #[value(name = "linux-aarch64-musl")]
    MuslArm,
    #[value(name = "macos-x86_64")]
    MacIntel,
    #[value(name = "macos-aarch64")]
    MacArm,
}

impl Platform {
    pub const LINUX: [Self; 4] = [Self::LinuxIntel, Self::LinuxArm, Self::MuslIntel, Self::MuslArm];

    pub fn host() -> anyhow::Result<Self> {
        Self::named(&format!("{OS}-{ARCH}{}", if cfg!(target_env = "musl") { "-musl" } else { "" }))
    }

    fn named(name: &str) -> anyhow::Result<Self> {
        Self::from_str(name, false).map_err(|_| anyhow!("{name} is not a supported platform"))
    }

    fn triple(self) -> &'static str {
        match self {
            Self::LinuxIntel => "x86_64-unknown-linux-gnu",
            Self::LinuxArm => "aarch64-unknown-linux-gnu",
            Self::MuslIntel => "x86_64-unknown-linux-musl",
            Self::MuslArm => "aarch64-unknown-linux-musl",
            Self::MacIntel => "x86_64-apple-darwin",
            Self::MacArm => "aarch64-apple-darwin",
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("every platform has a name").get_name())
    }
}

/// A folder of binaries and libraries for one platform.
#[derive(Clone, Debug)]
pub struct Build {
    pub platform: Platform,
    pub folder: PathBuf,
}

impl Build {
    /// Everything that any task runs on this machine.
    ///
    /// Cargo picks the features of dependencies anew for each selection of packages, and compiles them again if they
    /// differ. So all tasks make the same selection, even those that need only a part of it.
    pub fn shared(debug: bool) -> anyhow::Result<Self> {
        if !debug {
            return Self::for_host(&[tools::all()?, YARDSTICKS.map(String::from).into()].concat(), false);
        }
        // The tests' own dependencies add features too.
        execute(cargo().args(["build", "--workspace", "--all-targets"]))?;
        Ok(Self { platform: Platform::host()?, folder: target_dir().join("debug") })
    }

    /// Needs only this machine's toolchain, and runs only on systems at least as new.
    pub fn for_host(tools: &[String], debug: bool) -> anyhow::Result<Self> {
        let platform = Platform::host()?;
        if debug {
            return Ok(Self { platform, folder: harness::build::packages(&[tools, &[SHIM.to_owned()]].concat()) });
        }
        execute(&mut optimised("build", tools, platform))?;
        Ok(Self { platform, folder: target_dir().join("release") })
    }

    pub fn portable(tools: &[String], platform: Platform) -> anyhow::Result<Self> {
        let triple = platform.triple();
        let target = if triple.ends_with("-gnu") { format!("{triple}.{OLDEST_GLIBC}") } else { triple.to_owned() };
        execute(optimised("zigbuild", tools, platform).args(["--target", &target]))
            .with_context(|| format!("cannot build for {platform}, which needs `rustup target add {triple}`"))?;
        Ok(Self { platform, folder: target_dir().join(triple).join("release") })
    }

    pub fn prebuilt(folder: &Path) -> anyhow::Result<Self> {
        let platform = Platform::named(&folder.file_name().unwrap_or_default().to_string_lossy())?;
        Ok(Self { platform, folder: folder.to_owned() })
    }

    pub fn library(&self, package: &str) -> PathBuf {
        let extension = if self.platform.triple().ends_with("-darwin") { "dylib" } else { "so" };
        self.folder.join(format!("lib{}.{extension}", package.replace('-', "_")))
    }

    /// Loads the tool's plugin, so the build must be for this machine.
    pub fn describe(&self, tool: &str) -> anyhow::Result<CommandSpec> {
        tools::describe(&self.library(tool))
    }
}

fn optimised(subcommand: &str, tools: &[String], platform: Platform) -> Command {
    step(format!("Building for {platform}"));
    let mut cargo = cargo();
    cargo.args([subcommand, "--release", "--package", SHIM]).args(tools.iter().map(|tool| format!("--package={tool}")));
    if platform.triple().ends_with("-musl") {
        // Rust links musl statically by default, and then cannot make a shared library.
        let flags = std::env::var("RUSTFLAGS").unwrap_or_default();
        cargo.env("RUSTFLAGS", format!("{flags} -C target-feature=-crt-static"));
    }
    cargo
}
