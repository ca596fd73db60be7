//! Another process's memory.

use std::io;

use libc::{c_ulong, iovec, pid_t, ssize_t};
use rustix::process::{PTracer, Pid, set_ptracer};

use crate::transport::PeerMemory;
use crate::{Error, Result};

type Transfer =
    unsafe extern "C" fn(pid_t, *const iovec, c_ulong, *const iovec, c_ulong, c_ulong) -> ssize_t;

const READ: (&str, Transfer) = ("process_vm_readv", libc::process_vm_readv);
const WRITE: (&str, Transfer) = ("process_vm_writev", libc::process_vm_writev);

/// Under Yama's scope 1, opens this process to `ancestor`'s descendants and nobody else.
pub fn allow_descendants_of(ancestor: i32) {
    // This fails on a kernel without Yama, where it is not needed. `attach` finds any refusal.
    if let Some(pid) = Pid::from_raw(ancestor) {
        let _ = set_ptracer(PTracer::ProcessID(pid));
    }
}

pub(super) struct Process(pid_t);

impl Process {
    /// Fails unless both calls are allowed.
    pub fn attach(pid: pid_t) -> Result<Self> {
        let process = Self(pid);
        let mut byte = 0;
        for call in [READ, WRITE] {
            // The kernel checks permission first, so a fault at address 0 means that it is given.
            // SAFETY: the byte is a local, and nothing lies at address 0.
            match unsafe { process.transfer(call, &raw mut byte, 0, 1) } {
                Err(Error::System { source, .. })
                    if source.raw_os_error() == Some(libc::EFAULT) => {}
                other => other?,
            }
        }
        Ok(process)
    }

    /// Loops because one call moves under 2 GiB, and may stop sooner.
    ///
    /// # Safety
    /// `local` must be good for `len` bytes, and nothing else may use the range that is written.
    unsafe fn transfer(
        &self,
        (name, call): (&'static str, Transfer),
        local: *mut u8,
        remote: usize,
        len: usize,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let rest = |base: *mut u8| iovec {
                iov_base: base.wrapping_add(done).cast(),
                iov_len: len - done,
            };
            let (local, remote) = (rest(local), rest(std::ptr::without_provenance_mut(remote)));
            // SAFETY: the caller vouches for both ranges.
            let count = unsafe { call(self.0, &local, 1, &remote, 1, 0) };
            if count <= 0 {
                return Err(explain(name, io::Error::last_os_error()));
            }
            done += count as usize;
        }
        Ok(())
    }
}

impl PeerMemory for Process {
    fn read(&self, address: usize, buffer: &mut [u8]) -> Result<()> {
        // SAFETY: only `buffer` is written.
        unsafe { self.transfer(READ, buffer.as_mut_ptr(), address, buffer.len()) }
    }

    unsafe fn write(&self, data: &[u8], address: usize) -> Result<()> {
        // SAFETY: `data` is only read, and the caller vouches for the remote range.
        unsafe { self.transfer(WRITE, data.as_ptr().cast_mut(), address, data.len()) }
    }
}

fn explain(call: &'static str, source: io::Error) -> Error {
    match source.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => Error::CmaDenied { call, source },
        Some(libc::ESRCH) => Error::Closed,
        _ => Error::System { action: "copy between processes", source },
    }
}
