//! What a task needs on the machine. All that is missing is named at once, before any work.

use std::process::Command;

use harness::java::Jdk;

#[derive(Clone, Copy)]
pub enum Need {
    Jdk(u32),
    /// A command line that succeeds if the program is there, and how to get the program.
    Program(&'static str, &'static str),
}

pub const JDK: Need = Need::Jdk(17);
pub const MAVEN: Need = Need::Program("mvn --version", "install Maven, such as with `apt-get install maven`");
pub const PIP: Need =
    Need::Program("python3 -m pip --version", "install pip, such as with `apt-get install python3-pip`");
pub const RUSTFMT: Need = Need::Program("cargo fmt --version", "run `rustup component add rustfmt`");
pub const CLIPPY: Need = Need::Program("cargo clippy --version", "run `rustup component add clippy`");
pub const ZIGBUILD: Need = Need::Program("cargo-zigbuild --version", "run `pip install cargo-zigbuild`");

pub fn check(needs: &[Need]) -> anyhow::Result<()> {
    let mut missing: Vec<_> = needs.iter().filter_map(|need| need.problem()).collect();
    missing.sort();
    missing.dedup();
    anyhow::ensure!(missing.is_empty(), "this machine lacks something:\n  {}", missing.join("\n  "));
    Ok(())
}

impl Need {
    fn problem(self) -> Option<String> {
        match self {
            Self::Jdk(major) => Jdk::find(major).err(),
            Self::Program(line, cure) => {
                let mut words = line.split(' ');
                let works =
                    Command::new(words.next()?).args(words).output().is_ok_and(|output| output.status.success());
                (!works).then(|| format!("`{line}` fails: {cure}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_missing_is_named_with_its_cure() {
        let message =
            check(&[Need::Jdk(3), RUSTFMT, Need::Program("no-such-program", "get it")]).unwrap_err().to_string();
        assert!(
            message.contains("JAVA3_HOME") && message.contains("get it") && !message.contains("rustfmt"),
            "{message}"
        );
    }
}
