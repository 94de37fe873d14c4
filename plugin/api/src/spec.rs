//! A tool's commands and flags as plain data: the source of pulsar-admin's parameters, man pages and completions.

use abi_stable::StableAbi;

use crate::{ROption, RString, RVec};

#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct CommandSpec {
    pub name: RString,
    /// One line.
    pub summary: RString,
    /// The whole description, the summary included.
    pub description: RString,
    pub flags: RVec<FlagSpec>,
    pub subcommands: RVec<CommandSpec>,
}

#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct FlagSpec {
    /// With their dashes: the long name, then the short one, then aliases. A positional argument has none.
    pub names: RVec<RString>,
    pub takes: Takes,
    pub value_name: RString,
    pub summary: RString,
    pub description: RString,
    pub heading: ROption<RString>,
    pub default: ROption<RString>,
    pub choices: RVec<RString>,
    /// The name of the environment variable, never its value.
    pub variable: ROption<RString>,
    pub required: bool,
    pub repeats: bool,
    pub hidden: bool,
    pub is_path: bool,
}

#[repr(u8)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    /// Prints help or the version instead of running. Hosts have such flags of their own.
    Over,
    Nothing,
    /// A switch that also takes `=true` or `=false`.
    OptionalBoolean,
    OptionalValue,
    Value,
}
