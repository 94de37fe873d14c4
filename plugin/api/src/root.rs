//! The root module: how a library exports it, and how a host finds it.

use std::path::{Path, PathBuf};

use abi_stable::library::{AbiHeaderRef, CheckTypeLayout, LibHeader, LibraryError, RootModule, RootModuleError};
use abi_stable::marker_type::ErasedPrefix;
use abi_stable::prefix_type::{PrefixRef, PrefixTypeTrait};
use abi_stable::sabi_types::VersionStrings;
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

use crate::{CommandSpec, Host, Outcome, RResult, RString, Request};

/// Only ever append to this.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    describe: extern "C" fn() -> RResult<CommandSpec, RString>,
    #[sabi(last_prefix_field)]
    run: extern "C" fn(Request, Host) -> Outcome,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "cassandra_cdc_plugin";
    const NAME: &'static str = "cassandra-cdc plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// The plugin's end. A panic that leaves either function aborts the host, so both must catch their own.
pub trait Export {
    extern "C" fn describe() -> RResult<CommandSpec, RString>;

    /// Blocks until the tool has ended.
    extern "C" fn run(request: Request, host: Host) -> Outcome;
}

/// Makes the calling library a plugin, with the functions of an [`Export`].
#[macro_export]
macro_rules! export {
    ($export:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        static CASSANDRA_CDC_PLUGIN: $crate::LibHeader = $crate::header::<$export>();
    };
}

#[doc(hidden)]
pub const fn header<E: Export>() -> LibHeader {
    extern "C" fn construct<E: Export>() -> RResult<PrefixRef<ErasedPrefix>, RootModuleError> {
        let root = Root { describe: E::describe, run: E::run }.leak_into_prefix();
        // SAFETY: the header carries the layout of `RootRef`, which the loader checks before it casts back.
        RResult::ROk(unsafe { root.0.cast() })
    }
    // SAFETY: `construct` returns a `RootRef`.
    unsafe { LibHeader::from_constructor::<RootRef>(construct::<E>, CheckTypeLayout::Yes) }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0}")]
    Open(libloading::Error),
    #[error("{} is not a cassandra-cdc plugin", .0.display())]
    NotAPlugin(PathBuf),
    #[error("{} comes from another release of cassandra-cdc", .0.display())]
    Mismatch(PathBuf, #[source] Box<LibraryError>),
}

/// The host's end.
#[derive(Clone, Copy)]
pub struct Plugin(RootRef);

impl Plugin {
    /// Loads a library for good: its threads and thread-locals may outlive any call. `path` must be trusted, as code is.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: this runs the library's initialisers, which the caller trusts.
        let library = Box::leak(Box::new(unsafe { libloading::Library::new(path) }.map_err(LoadError::Open)?));
        // SAFETY: `export!` gives this name to a `LibHeader`. That begins with an `AbiHeader` in every release, and
        // `upgrade` checks it before reading further.
        let header = unsafe { library.get::<AbiHeaderRef>(b"CASSANDRA_CDC_PLUGIN\0") };
        let header = *header.map_err(|_| LoadError::NotAPlugin(path.to_owned()))?;
        let root = header.upgrade().and_then(LibHeader::init_root_module);
        root.map(Self).map_err(|error| LoadError::Mismatch(path.to_owned(), Box::new(error)))
    }

    pub fn describe(self) -> Result<CommandSpec, RString> {
        self.0.describe()().into_result()
    }

    /// Blocks until the tool has ended.
    pub fn run(self, request: Request, host: Host) -> Outcome {
        self.0.run()(request, host)
    }
}
