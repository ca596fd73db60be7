//! What the ring is made of. `tests/ring_orderings.rs` builds it from loom's parts instead.

use std::cell::UnsafeCell;
use std::ptr::copy_nonoverlapping;
pub use std::sync::atomic::AtomicU64;

pub const SLOTS: u64 = 512;
pub const INLINE: usize = 56;
pub const BULK: usize = 512 << 10;
/// Small enough that the consumer copies out while the producer is still copying in.
pub const FRAGMENT: usize = 16 << 10;
/// A message that the peer may be waiting for starts with less, and through the cache.
pub const FIRST_FRAGMENT: usize = 4 << 10;
pub const CACHE_LINE: usize = 64;

pub type Byte = UnsafeCell<u8>;

/// Fills `cells` from the start of `data`.
///
/// # Safety
/// Nobody else may read or write `cells` meanwhile.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub unsafe fn copy_in(cells: &[Byte], data: &[u8], in_a_stream: bool) {
    let data = &data[..cells.len()];
    let target = UnsafeCell::raw_get(cells.as_ptr());
    // SAFETY: both have that length, and cells may be written through a shared reference.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        let done = if in_a_stream { super::non_temporal::copy(data, target) } else { 0 };
        #[cfg(not(target_arch = "x86_64"))]
        let done = 0;
        copy_nonoverlapping(data[done..].as_ptr(), target.add(done), data.len() - done);
    }
}

/// Copies `cells` to the start of `buffer`.
///
/// # Safety
/// Nobody may write `cells` meanwhile.
#[inline]
pub unsafe fn copy_out(cells: &[Byte], buffer: &mut [u8]) {
    let buffer = &mut buffer[..cells.len()];
    // SAFETY: both have that length, and a cell has the layout of its byte.
    unsafe { copy_nonoverlapping(cells.as_ptr().cast(), buffer.as_mut_ptr(), buffer.len()) };
}
