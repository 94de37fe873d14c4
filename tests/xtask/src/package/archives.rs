//! The NAR and the jars: the same classes and shim, with different plugins and metadata.

use std::fmt::Write;
use std::path::{self, Path, PathBuf};

use anyhow::Context;
use harness::java::Jdk;
use harness::{Scratch, maven, process};
use plugin_api::{CommandSpec, Takes};

use super::{Build, copy};
use crate::execute;
use crate::tools::{SHIM, VERSION, help_line, one_line};

const JAVA_PACKAGE: &str = "cassandracdc.bridge";

pub struct Archives {
    pub nar: PathBuf,
    pub jar: PathBuf,
    pub spark_jar: PathBuf,
}

impl Archives {
    /// `specs` describe every tool, the backfill first.
    pub fn write(specs: &[CommandSpec], builds: &[Build], out: &Path) -> anyhow::Result<Archives> {
        let bridge = Bridge::compile()?;
        let plugins: Vec<_> = specs.iter().map(|spec| (spec.name.as_str(), spec)).collect();
        let backfill = bridge.carrying_all(&plugins[..1], builds)?;
        let spark_jar = bridge.carrying_all(&plugins, builds)?.write_spark_jar(out)?;
        Ok(Archives { nar: backfill.write_nar(out)?, jar: backfill.write_jar(out)?, spark_jar })
    }
}

/// The compiled classes of java-bridge.
pub struct Bridge(Scratch);

impl Bridge {
    /// Any compiler warning is a failure.
    pub fn compile() -> anyhow::Result<Self> {
        let output = Scratch::new();
        let mut mvn = maven::mvn();
        mvn.current_dir(harness::workspace().join("java-bridge")).arg("compile").arg(format!("-Drevision={VERSION}"));
        let compiled = process::run(mvn.arg(format!("-Dbridge.directory={}", output.path().display())));
        anyhow::ensure!(compiled.status.success(), "{compiled}");
        Ok(Self(output))
    }

    /// Adds the shim and the plugin of the package `plugin` from each build, and the plugin's description.
    pub fn carrying(&self, plugin: &str, spec: &CommandSpec, builds: &[Build]) -> anyhow::Result<Payload<'_>> {
        self.carrying_all(&[(plugin, spec)], builds)
    }

    /// As [`Bridge::carrying`], for several plugins. Only the Spark job offers more than the first.
    pub fn carrying_all(&self, plugins: &[(&str, &CommandSpec)], builds: &[Build]) -> anyhow::Result<Payload<'_>> {
        let (_, first) = plugins.first().context("there is no plugin to pack")?;
        let resources = Scratch::new();
        let folder = resources.join(JAVA_PACKAGE.replace('.', "/"));
        for build in builds {
            for library in plugins.iter().map(|(plugin, _)| *plugin).chain([SHIM]).map(|package| build.library(package))
            {
                let name = library.file_name().expect("a library is a file");
                copy(&library, &folder.join("native").join(build.platform.to_string()).join(name))?;
            }
        }
        let descriptions = plugins.iter().map(|(plugin, spec)| description(plugin, spec));
        harness::write_file(&folder.join("tool.tsv"), descriptions.collect::<Result<String, _>>()?);
        copy(&harness::workspace().join("LICENSE"), &resources.join("META-INF/LICENSE"))?;
        Ok(Payload { bridge: self, resources, tool: first.name.to_string() })
    }
}

pub struct Payload<'a> {
    bridge: &'a Bridge,
    resources: Scratch,
    tool: String,
}

impl Payload<'_> {
    pub fn write_nar(&self, out: &Path) -> anyhow::Result<PathBuf> {
        let tool = &self.tool;
        let factory =
            format!("name: {tool}\nfactoryClass: {JAVA_PACKAGE}.AdminCommandFactory\ndescription: {tool} {VERSION}\n");
        let extras = Scratch::new();
        extras.write("META-INF/services/command_factory.yml", factory);
        // Pulsar warns if this folder is missing.
        std::fs::create_dir(extras.join("META-INF/bundled-dependencies"))?;
        self.write(&out.join(format!("pulsar-cassandra-admin-{VERSION}-nar.nar")), "", &extras)
    }

    pub fn write_jar(&self, out: &Path) -> anyhow::Result<PathBuf> {
        let manifest = format!("Main-Class: {JAVA_PACKAGE}.Main\nEnable-Native-Access: ALL-UNNAMED\n");
        self.write(&out.join(format!("backfill-cli-{VERSION}-all.jar")), &manifest, &Scratch::new())
    }

    pub fn write_spark_jar(&self, out: &Path) -> anyhow::Result<PathBuf> {
        let manifest = format!("Main-Class: {JAVA_PACKAGE}.SparkJob\n");
        self.write(&out.join(format!("cassandra-cdc-spark-{VERSION}.jar")), &manifest, &Scratch::new())
    }

    /// The JDK's `jar` writes each folder's entry before its files, which older Pulsar releases need.
    fn write(&self, archive: &Path, manifest: &str, extras: &Scratch) -> anyhow::Result<PathBuf> {
        let scratch = Scratch::new();
        let manifest = scratch.write("manifest", format!("Implementation-Version: {VERSION}\n{manifest}"));
        let mut jar = Jdk::require(17).command("jar");
        jar.arg("--create").arg("--file").arg(path::absolute(archive)?).arg("--manifest").arg(manifest);
        for folder in [&self.bridge.0.join("classes"), self.resources.path(), extras.path()] {
            jar.arg("-C").arg(folder).arg(".");
        }
        execute(&mut jar)?;
        Ok(archive.to_owned())
    }
}

/// The text that the bridge's `Description` reads.
fn description(plugin: &str, tool: &CommandSpec) -> Result<String, std::fmt::Error> {
    let mut text = format!("0\t{plugin}\t{}\t{}\n", tool.name, plain(&tool.summary));
    if tool.subcommands.is_empty() {
        describe_flags(&mut text, 1, tool)?;
    }
    for command in &tool.subcommands {
        writeln!(text, "1\tcommand\t{}\t{}", command.name, plain(&command.summary))?;
        describe_flags(&mut text, 2, command)?;
    }
    Ok(text)
}

fn describe_flags(text: &mut String, depth: u8, command: &CommandSpec) -> std::fmt::Result {
    // Declaring -h breaks every command of a pulsar-admin that parses with JCommander.
    for flag in command.flags.iter().filter(|flag| flag.takes != Takes::Over && !flag.names.is_empty()) {
        let kind = match flag.takes {
            Takes::Nothing => "switch",
            Takes::OptionalBoolean => "boolean",
            _ if flag.is_path => "path",
            _ => "value",
        };
        writeln!(text, "{depth}\t{kind}\t{}\t{}", flag.names.join(" "), plain(&help_line(flag, &flag.summary)))?;
    }
    Ok(())
}

/// picocli takes help for a format string, and JCommander would show an escape as it is.
fn plain(help: &str) -> String {
    one_line(help).replace('%', " percent")
}
