//! The memory that a mesh lends to its channels.
//!
//! A transfer that fails cannot stop a peer that is in the middle of a copy, nor wait for it for
//! ever. So the memory is handed back only after a success, and is otherwise abandoned.

use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::slice::SliceIndex;

use super::SMALL_ALLREDUCE;
use crate::Result;
use crate::data::{Buffer, Buffers, Side};

pub(super) struct Lender {
    buffers: Buffers,
    scratch: Buffer,
}

pub(super) struct Loan<'a> {
    pub source: &'a Lent,
    pub sink: &'a mut Lent,
    pub scratch: &'a mut Lent,
}

/// Bytes of a [`Loan`]. If the transfer fails or panics, they are never freed or used again.
#[repr(transparent)]
pub(super) struct Lent([u8]);

struct AbandonOnDrop<'a>(&'a mut Lender);

impl Lender {
    pub fn new(buffers: Buffers) -> Result<Self> {
        Ok(Self { buffers, scratch: Buffer::new(SMALL_ALLREDUCE)? })
    }

    pub fn buffer(&mut self, side: Side) -> &mut [u8] {
        self.buffers.get(side)
    }

    /// `transfer` must pass on any error of a channel's.
    #[inline(always)]
    pub fn lend<T>(&mut self, transfer: impl FnOnce(Loan) -> Result<T>) -> Result<T> {
        self.abandon_on_failure(|Self { buffers, scratch }| {
            transfer(Loan {
                source: Lent::new(&buffers.source),
                sink: Lent::new_mut(&mut buffers.sink),
                scratch: Lent::new_mut(scratch),
            })
        })
    }

    #[inline(always)]
    pub fn abandon_on_failure<T>(
        &mut self,
        transfer: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let guard = AbandonOnDrop(self);
        let value = transfer(guard.0)?;
        std::mem::forget(guard);
        Ok(value)
    }

    #[cold]
    pub fn abandon(&mut self) {
        self.buffers.abandon();
        self.scratch.abandon();
    }
}

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Lent {
    #[inline]
    fn new(bytes: &[u8]) -> &Self {
        // SAFETY: the type is a transparent wrapper.
        unsafe { &*(std::ptr::from_ref(bytes) as *const Self) }
    }

    #[inline]
    fn new_mut(bytes: &mut [u8]) -> &mut Self {
        // SAFETY: the type is a transparent wrapper.
        unsafe { &mut *(std::ptr::from_mut(bytes) as *mut Self) }
    }

    #[inline]
    pub fn empty<'a>() -> &'a mut Self {
        Self::new_mut(&mut [])
    }

    #[inline]
    pub fn split_at_mut(&mut self, middle: usize) -> (&mut Self, &mut Self) {
        let (first, second) = self.0.split_at_mut(middle);
        (Self::new_mut(first), Self::new_mut(second))
    }
}

impl Deref for Lent {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Lent {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl<R: SliceIndex<[u8], Output = [u8]>> Index<R> for Lent {
    type Output = Self;

    #[inline]
    fn index(&self, range: R) -> &Self {
        Self::new(&self.0[range])
    }
}

impl<R: SliceIndex<[u8], Output = [u8]>> IndexMut<R> for Lent {
    #[inline]
    fn index_mut(&mut self, range: R) -> &mut Self {
        Self::new_mut(&mut self.0[range])
    }
}

#[test]
fn a_transfer_that_panics_does_not_hand_the_memory_back() {
    let mut lender = Lender::new(Buffers::new(8).unwrap()).unwrap();
    lender.lend(|_| Ok(())).unwrap();
    assert_eq!(lender.buffer(Side::Sink).len(), 8);
    let panics = std::panic::AssertUnwindSafe(|| lender.lend::<()>(|_| panic!()));
    assert!(std::panic::catch_unwind(panics).is_err());
    assert!(lender.buffer(Side::Sink).is_empty());
}
