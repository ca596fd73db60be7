//! The `cuda` transport: one process copies from a GPU to another, or to or from pinned host memory.
//!
//! The destination is checked through its own context. Where peer-to-peer is broken, a read through
//! the writer's mapping can return the writer's private copy, and so pass.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::{DRIVER, DeviceBuffer, Driver, Gpu, Stream};
use crate::data::{Buffers, Dtype, STAGING_BYTES, Side};
use crate::dynamic::c_functions;
use crate::transport::{Collective, Communicator, RankInfo};
use crate::{Error, Result};

const MEMHOSTALLOC_PORTABLE: c_uint = 1;

c_functions!(CopyApi {
    fn cuDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> c_int;
    fn cuCtxEnablePeerAccess(*mut c_void, c_uint) -> c_int;
    fn cuCtxDisablePeerAccess(*mut c_void) -> c_int;
    fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint) -> c_int;
    fn cuMemFreeHost(*mut c_void) -> c_int;
    fn cuMemFree_v2(u64) -> c_int;
    fn cuMemcpyPeerAsync(u64, *mut c_void, u64, *mut c_void, usize, Stream) -> c_int;
    fn cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Stream) -> c_int;
    fn cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Stream) -> c_int;
    fn cuStreamDestroy_v2(Stream) -> c_int;
});

/// Returns whether the driver offers peer access between two GPUs, in both directions.
pub fn can_access_peer(first: i32, second: i32) -> Result<bool> {
    let (driver, api) = (Driver::start()?, CopyApi::load(DRIVER)?);
    let query = |from, to| {
        let (from, to, mut can) = (driver.device(from)?, driver.device(to)?, 0);
        // SAFETY: the pointer is to a local variable.
        let status = unsafe { (api.cuDeviceCanAccessPeer)(&mut can, from, to) };
        driver.check("cuDeviceCanAccessPeer", status).map(|()| can != 0)
    };
    Ok(query(first, second)? && query(second, first)?)
}

/// The ends of a copy. Each is a GPU's ordinal, or `None` for pinned host memory.
#[derive(Clone, Copy, Deserialize)]
pub struct CopyEnds {
    pub source: Option<i32>,
    pub destination: Option<i32>,
    /// Without peer access, the driver copies between GPUs through host memory.
    pub peer_access: bool,
}

enum Location {
    Device(Gpu, DeviceBuffer),
    Pinned(*mut u8),
}

pub struct Copier {
    api: CopyApi,
    /// The GPU whose stream runs the copies: the source, if that is a GPU.
    owner: Gpu,
    stream: Stream,
    source: Location,
    sink: Location,
    capacity: usize,
    staging: Buffers,
    has_peer_access: bool,
    /// Whether copies may still be running. If they hang, nothing is freed.
    is_busy: bool,
    timeout: Duration,
}

// SAFETY: any thread may use a stream or pinned memory.
unsafe impl Send for Copier {}

impl Copier {
    /// A batch of copies fails if it takes longer than `timeout`.
    pub fn open(ends: CopyEnds, capacity: usize, timeout: Duration) -> Result<Self> {
        let ordinal = ends.source.or(ends.destination).filter(|_| ends.source != ends.destination);
        let owner = Gpu::select(ordinal.ok_or(Error::Invalid("a copy needs two ends".into()))?)?;
        let (api, stream) = (CopyApi::load(DRIVER)?, owner.create_stream()?);
        let allocate = |end: Option<i32>| {
            if let Some(ordinal) = end {
                let gpu = Gpu::select(ordinal)?;
                gpu.check_room(capacity)?;
                return gpu.allocate(capacity).map(|buffer| Location::Device(gpu, buffer));
            }
            let mut start = null_mut();
            // SAFETY: the pointer is to a local variable, and a context is current.
            let status =
                unsafe { (api.cuMemHostAlloc)(&mut start, capacity, MEMHOSTALLOC_PORTABLE) };
            owner.driver.check("cuMemHostAlloc", status).map(|()| Location::Pinned(start.cast()))
        };
        let (source, sink) = (allocate(ends.source)?, allocate(ends.destination)?);
        let staging = Buffers::new(capacity.min(STAGING_BYTES))?;
        let copier = Self {
            api,
            owner,
            stream,
            source,
            sink,
            capacity,
            staging,
            has_peer_access: ends.peer_access,
            is_busy: false,
            timeout,
        };
        for (gpu, peer) in copier.peers() {
            gpu.make_current()?;
            // SAFETY: the peer's context is never released, and 0 is the only valid flag.
            let status = unsafe { (copier.api.cuCtxEnablePeerAccess)(peer.context, 0) };
            gpu.driver.check("cuCtxEnablePeerAccess", status)?;
        }
        Ok(copier)
    }

    /// Returns each GPU that has peer access, with its peer.
    fn peers(&self) -> Vec<(&Gpu, &Gpu)> {
        match (&self.source, &self.sink) {
            (Location::Device(from, _), Location::Device(to, _)) if self.has_peer_access => {
                vec![(from, to), (to, from)]
            }
            _ => Vec::new(),
        }
    }

    fn enqueue(&self, bytes: usize) -> Result<()> {
        use Location::{Device, Pinned};
        let (api, stream) = (&self.api, self.stream);
        // SAFETY: the caller has checked `bytes`, and the buffers are not freed while `is_busy`.
        let (call, status) = unsafe {
            match (&self.source, &self.sink) {
                (Device(from, source), Device(to, sink)) => (
                    "cuMemcpyPeerAsync",
                    (api.cuMemcpyPeerAsync)(
                        sink.address,
                        to.context,
                        source.address,
                        from.context,
                        bytes,
                        stream,
                    ),
                ),
                (Pinned(source), Device(_, sink)) => (
                    "cuMemcpyHtoDAsync",
                    (api.cuMemcpyHtoDAsync_v2)(sink.address, *source, bytes, stream),
                ),
                (Device(_, source), Pinned(sink)) => (
                    "cuMemcpyDtoHAsync",
                    (api.cuMemcpyDtoHAsync_v2)(*sink, source.address, bytes, stream),
                ),
                (Pinned(_), Pinned(_)) => unreachable!("`open` requires a GPU"),
            }
        };
        self.owner.driver.check(call, status)
    }

    /// Panics unless the CPU may access that range of the buffers.
    fn assert_accessible(&self, range: &Range<usize>) {
        assert!(!self.is_busy && range.start <= range.end && range.end <= self.capacity);
    }
}

fn only_copies() -> Error {
    Error::Invalid("the cuda transport can only copy".into())
}

impl Communicator for Copier {
    fn rank_info(&self) -> RankInfo {
        RankInfo { rank: 0, ranks: 1 }
    }

    fn buffer(&mut self, side: Side) -> &mut [u8] {
        self.staging.get(side)
    }

    fn device_capacity(&self) -> Option<usize> {
        Some(self.capacity)
    }

    fn upload(&mut self, side: Side, range: Range<usize>) -> Result<()> {
        self.assert_accessible(&range);
        let staged = &self.staging.get(side)[..range.len()];
        match if side == Side::Source { &self.source } else { &self.sink } {
            Location::Device(gpu, buffer) => gpu.write(buffer, range.start, staged),
            Location::Pinned(start) => {
                // SAFETY: the range is within the allocation, which no GPU is using.
                unsafe { start.add(range.start).copy_from(staged.as_ptr(), staged.len()) };
                Ok(())
            }
        }
    }

    fn download(&mut self, range: Range<usize>) -> Result<()> {
        self.assert_accessible(&range);
        let staged = &mut self.staging.get(Side::Sink)[..range.len()];
        match &self.sink {
            Location::Device(gpu, buffer) => gpu.read(buffer, range.start, staged),
            Location::Pinned(start) => {
                // SAFETY: the range is within the allocation, which no GPU is using.
                unsafe { start.add(range.start).copy_to(staged.as_mut_ptr(), staged.len()) };
                Ok(())
            }
        }
    }

    fn send(&mut self, peer: usize, bytes: usize) -> Result<()> {
        self.window(peer, bytes, 0, 1)
    }

    fn recv(&mut self, _peer: usize, _bytes: usize) -> Result<()> {
        Err(only_copies())
    }

    fn window(&mut self, _peer: usize, bytes: usize, _incoming: u64, outgoing: u64) -> Result<()> {
        assert!(bytes <= self.capacity);
        self.owner.make_current()?;
        self.is_busy = true;
        (0..outgoing).try_for_each(|_| self.enqueue(bytes))
    }

    fn collective(&mut self, _collective: Collective, _bytes: usize, _dtype: Dtype) -> Result<()> {
        Err(only_copies())
    }

    fn is_queued(&self) -> bool {
        true
    }

    /// Polls the stream, because synchronising would block forever if a copy hung.
    fn complete(&mut self) -> Result<()> {
        let start = Instant::now();
        // SAFETY: the stream is the one that `open` created.
        while !unsafe { self.owner.is_idle(self.stream) }? {
            if start.elapsed() > self.timeout {
                return Err(Error::Stalled(self.timeout));
            }
        }
        self.is_busy = false;
        Ok(())
    }

    fn allreduce_max(&mut self, values: [u64; 2]) -> Result<[u64; 2]> {
        Ok(values)
    }
}

impl Drop for Copier {
    /// Frees everything, since the process goes on to other pairs. A GPU may have only eight peers.
    fn drop(&mut self) {
        if self.is_busy {
            return;
        }
        // SAFETY: no copy is running, and each resource came from `open` and is released once.
        unsafe {
            for (gpu, peer) in self.peers() {
                if gpu.make_current().is_ok() {
                    (self.api.cuCtxDisablePeerAccess)(peer.context);
                }
            }
            (self.api.cuStreamDestroy_v2)(self.stream);
            for location in [&self.source, &self.sink] {
                match location {
                    Location::Device(_, buffer) => (self.api.cuMemFree_v2)(buffer.address),
                    Location::Pinned(start) => (self.api.cuMemFreeHost)(start.cast()),
                };
            }
        }
    }
}
