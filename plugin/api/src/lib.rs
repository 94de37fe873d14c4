//! The types that cross between a host and a plugin, and the two ends of that crossing.
//!
//! abi_stable compares their layouts when a plugin is loaded, so a library of another build is refused, not misread.

#![expect(unsafe_code, reason = "this crate is the binary interface")]

mod root;
mod spec;

use std::sync::atomic::{AtomicBool, Ordering};

use abi_stable::StableAbi;
pub use abi_stable::std_types::{RArc, ROption, RResult, RString, RVec, Tuple2};
pub use root::{Export, LoadError, Plugin, header};
pub use spec::{CommandSpec, FlagSpec, Takes};

#[doc(hidden)]
pub use abi_stable::library::LibHeader;

pub type Entries = RVec<Tuple2<RString, RString>>;

/// One run of a tool.
#[repr(C)]
#[derive(StableAbi, Default)]
pub struct Request {
    /// A command line without the program's name. A host that parses flags itself gives only the subcommand.
    pub arguments: RVec<RString>,
    /// The flags that such a host parsed, each under its first name. A switch has the value `true`.
    pub flags: Entries,
    /// The entries of client.conf, when pulsar-admin is the host.
    pub client_conf: ROption<Entries>,
}

#[repr(C)]
#[derive(StableAbi, Debug)]
pub struct Outcome {
    pub exit_code: u8,
    /// The error, which the host prints.
    pub message: ROption<RString>,
    pub counts: RVec<Tuple2<RString, u64>>,
}

/// What a host can do to a running tool. Clones share their state.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct Host {
    stop: RArc<AtomicBool>,
}

impl Host {
    /// Asks the tool to drain, record its progress and return.
    pub fn request_stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    pub fn stop_requested(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
