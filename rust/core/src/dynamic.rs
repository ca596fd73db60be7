//! Libraries that are opened at run time, so that one build works with or without them.

use libloading::Library;

use crate::{Error, Result};

/// Opens a library for good: these start threads of their own, and cannot be unloaded.
pub(crate) fn open(path: &str) -> Result<&'static Library> {
    // SAFETY: only MPI, NCCL, CUDA and verbs are opened, whose initialisers any user runs.
    let library = unsafe { Library::new(path) }.map_err(unusable)?;
    Ok(Box::leak(Box::new(library)))
}

pub(crate) fn unusable(error: libloading::Error) -> Error {
    // The loader's own message, which names the file or symbol, is the cause.
    let cause = std::error::Error::source(&error).map(ToString::to_string);
    Error::Unsupported(cause.unwrap_or_else(|| error.to_string()))
}

/// Declares a struct of C functions, each under its C name, and `load`, which finds them all.
macro_rules! c_functions {
    ($table:ident $(<$handle:ident>)? { $(fn $name:ident($($arg:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        pub(super) struct $table$(<$handle>)? {
            $(pub $name: unsafe extern "C" fn($($arg),*) -> $result,)*
        }

        impl$(<$handle>)? $table$(<$handle>)? {
            pub fn load(path: &str) -> $crate::Result<Self> {
                let library = $crate::dynamic::open(path)?;
                // SAFETY: the signatures are those of the library's header, and it stays loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err($crate::dynamic::unusable)?,)*
                    })
                }
            }
        }
    };
}
pub(crate) use c_functions;
