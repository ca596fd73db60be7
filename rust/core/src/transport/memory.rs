//! The buffers that a library is handed: on the host, or mirrored on a GPU.

use std::ops::Range;

use super::cuda::{DeviceBuffer, Gpu};
use crate::data::{Buffers, Side};
use crate::{Error, Result};

pub(super) struct Memory {
    /// Where the data is written and checked.
    pub host: Buffers,
    device: Option<Mirror>,
}

struct Mirror {
    gpu: Gpu,
    source: DeviceBuffer,
    sink: DeviceBuffer,
}

impl Memory {
    pub fn new(capacity: usize, gpu: Option<i32>) -> Result<Self> {
        let mirror = |ordinal| {
            let gpu = Gpu::select(ordinal)?;
            let (needed, allowed) = (2 * capacity, gpu.free_bytes()? / 2);
            if needed > allowed {
                return Err(Error::Unsupported(format!(
                    "the buffers need {} MiB, and the limit is half of the GPU's free memory: {} MiB",
                    needed >> 20,
                    allowed >> 20
                )));
            }
            Ok(Mirror { source: gpu.allocate(capacity)?, sink: gpu.allocate(capacity)?, gpu })
        };
        Ok(Self { host: Buffers::new(capacity)?, device: gpu.map(mirror).transpose()? })
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.device.as_ref().map(|mirror| &mirror.gpu)
    }

    /// The source and the sink, each good for `bytes`.
    #[inline]
    pub fn pointers(&mut self, bytes: usize) -> (*mut u8, *mut u8) {
        let on_host =
            (self.host.source[..bytes].as_mut_ptr(), self.host.sink[..bytes].as_mut_ptr());
        self.device.as_ref().map_or(on_host, |on| (on.source.pointer(), on.sink.pointer()))
    }

    pub fn upload(&self, side: Side, range: Range<usize>) -> Result<()> {
        let Some(mirror) = &self.device else { return Ok(()) };
        let (from, to) = match side {
            Side::Source => (&self.host.source, &mirror.source),
            Side::Sink => (&self.host.sink, &mirror.sink),
        };
        mirror.gpu.write(to, range.start, &from[range])
    }

    pub fn download(&mut self, bytes: usize) -> Result<()> {
        let Some(mirror) = &self.device else { return Ok(()) };
        mirror.gpu.read(&mirror.sink, &mut self.host.sink[..bytes])
    }
}
