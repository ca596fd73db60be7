//! The source and sink buffers that are passed to MPI, NCCL or a NIC, in host or GPU memory.

use std::ops::Range;

use super::cuda::{DeviceBuffer, Gpu};
use crate::Result;
use crate::data::{Buffers, STAGING_BYTES, Side};

pub(super) struct Memory {
    /// Where data is written and verified. With a GPU, these stage one part at a time.
    pub host: Buffers,
    device: Option<DeviceBuffers>,
    in_place: bool,
}

pub(super) struct DeviceBuffers {
    pub gpu: Gpu,
    /// For in-place operations, the source and the sink are the same buffer.
    pub source: DeviceBuffer,
    pub sink: DeviceBuffer,
}

impl DeviceBuffers {
    pub fn new(ordinal: i32, capacity: usize, in_place: bool) -> Result<Self> {
        let gpu = Gpu::select(ordinal)?;
        gpu.check_room(if in_place { capacity } else { 2 * capacity })?;
        let sink = gpu.allocate(capacity)?;
        Ok(Self { source: if in_place { sink } else { gpu.allocate(capacity)? }, sink, gpu })
    }

    /// Copies the start of `staged` to `range` of the GPU's source or sink.
    pub fn upload(&self, side: Side, range: Range<usize>, staged: &[u8]) -> Result<()> {
        let to = if side == Side::Source { &self.source } else { &self.sink };
        self.gpu.write(to, range.start, &staged[..range.len()])
    }

    /// Copies `range` of the GPU's sink to the start of `staged`.
    pub fn download(&self, range: Range<usize>, staged: &mut [u8]) -> Result<()> {
        self.gpu.read(&self.sink, range.start, &mut staged[..range.len()])
    }
}

impl Memory {
    pub fn new(capacity: usize, gpu: Option<i32>, in_place: bool) -> Result<Self> {
        let device = gpu.map(|gpu| DeviceBuffers::new(gpu, capacity, in_place)).transpose()?;
        let on_host = if device.is_some() { capacity.min(STAGING_BYTES) } else { capacity };
        Ok(Self { host: Buffers::new(on_host)?, device, in_place })
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.device.as_ref().map(|device| &device.gpu)
    }

    pub fn device_capacity(&self) -> Option<usize> {
        self.device.as_ref().map(|device| device.sink.capacity())
    }

    pub fn is_in_place(&self) -> bool {
        self.in_place
    }

    /// Returns pointers to the source and the sink. Panics unless both hold at least `bytes`.
    #[inline]
    pub fn pointers(&mut self, bytes: usize) -> (*mut u8, *mut u8) {
        if let Some(device) = &self.device {
            // A failure abandons the host buffers, after which the GPU buffers must not be used
            // either.
            assert!(bytes <= device.sink.capacity() && !self.host.sink.raw().is_empty());
            return (device.source.pointer(), device.sink.pointer());
        }
        // No reference is made, since the library may still be working on an earlier operation.
        let (source, sink) = (self.host.source.raw(), self.host.sink.raw());
        assert!(bytes <= source.len() && bytes <= sink.len());
        (if self.in_place { sink } else { source }.cast(), sink.cast())
    }

    pub fn upload(&self, side: Side, range: Range<usize>) -> Result<()> {
        let Some(device) = &self.device else { return Ok(()) };
        device.upload(
            side,
            range,
            if side == Side::Source { &self.host.source } else { &self.host.sink },
        )
    }

    pub fn download(&mut self, range: Range<usize>) -> Result<()> {
        let Some(device) = &self.device else { return Ok(()) };
        device.download(range, &mut self.host.sink)
    }
}
