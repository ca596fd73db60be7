//! The parts of the CUDA driver API that are needed to keep buffers on a GPU.

mod copy;
mod dma_buf;
mod graph;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use crate::dynamic::c_functions;
use crate::{Error, Result};
pub use copy::{Copier, CopyEnds, can_access_peer};
pub(super) use graph::Graph;

const DRIVER: &str = "libcuda.so.1";
const NOT_READY: c_int = 600;
const NON_BLOCKING_STREAM: c_uint = 1;
const ATTRIBUTE_INTEGRATED: c_int = 18;
const ATTRIBUTE_GPU_DIRECT_RDMA: c_int = 116;

pub(super) type Stream = *mut c_void;

c_functions!(Driver {
    fn cuInit(c_uint) -> c_int;
    fn cuDriverGetVersion(*mut c_int) -> c_int;
    fn cuGetErrorString(c_int, *mut *const c_char) -> c_int;
    fn cuDeviceGetCount(*mut c_int) -> c_int;
    fn cuDeviceGet(*mut c_int, c_int) -> c_int;
    fn cuDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
    fn cuDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_int;
    fn cuDeviceTotalMem_v2(*mut usize, c_int) -> c_int;
    fn cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> c_int;
    fn cuDevicePrimaryCtxRetain(*mut *mut c_void, c_int) -> c_int;
    fn cuCtxSetCurrent(*mut c_void) -> c_int;
    fn cuCtxSynchronize() -> c_int;
    fn cuMemGetInfo_v2(*mut usize, *mut usize) -> c_int;
    fn cuMemAlloc_v2(*mut u64, usize) -> c_int;
    fn cuMemcpyHtoD_v2(u64, *const u8, usize) -> c_int;
    fn cuMemcpyDtoH_v2(*mut u8, u64, usize) -> c_int;
    fn cuStreamCreate(*mut Stream, c_uint) -> c_int;
    fn cuStreamQuery(Stream) -> c_int;
});

impl Driver {
    fn start() -> Result<Self> {
        let driver = Self::load(DRIVER)?;
        // SAFETY: 0 is the only valid argument.
        let started = driver.check("cuInit", unsafe { (driver.cuInit)(0) });
        started.map_err(|error| Error::Unsupported(error.to_string()))?;
        Ok(driver)
    }

    fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = c"unknown error".as_ptr();
        // SAFETY: the driver sets `text` to a static string, or to null.
        let reason = unsafe {
            (self.cuGetErrorString)(status, &mut text);
            text.as_ref().map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        Err(Error::Library { call, reason: format!("{} ({status})", reason.unwrap_or_default()) })
    }

    fn has_attribute(&self, attribute: c_int, device: c_int) -> Result<bool> {
        let mut value = 0;
        // SAFETY: the pointer is to a local variable.
        let status = unsafe { (self.cuDeviceGetAttribute)(&mut value, attribute, device) };
        self.check("cuDeviceGetAttribute", status).map(|()| value != 0)
    }

    fn device(&self, ordinal: c_int) -> Result<c_int> {
        let mut device = 0;
        // SAFETY: the pointer is to a local variable.
        self.check("cuDeviceGet", unsafe { (self.cuDeviceGet)(&mut device, ordinal) })?;
        Ok(device)
    }
}

/// A GPU's name, its PCI address, its memory in bytes, and whether it shares the host's memory.
pub type Description = (String, String, usize, bool);

/// Returns the newest CUDA version that the driver supports, as 1000 × major + 10 × minor, and the
/// GPUs. It creates no context, which would take GPU memory from a running job.
pub fn list_gpus() -> Result<(i32, Vec<Description>)> {
    let driver = Driver::start()?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: the pointers are to local variables.
    unsafe {
        driver.check("cuDriverGetVersion", (driver.cuDriverGetVersion)(&mut version))?;
        driver.check("cuDeviceGetCount", (driver.cuDeviceGetCount)(&mut count))?;
    }
    let describe = |ordinal| {
        let (device, mut memory) = (driver.device(ordinal)?, 0);
        let (mut name, mut address) = ([0_u8; 256], [0_u8; 32]);
        // SAFETY: the pointers are to local variables, and the driver respects the given lengths.
        unsafe {
            let status = (driver.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, device);
            driver.check("cuDeviceGetName", status)?;
            driver.check("cuDeviceTotalMem", (driver.cuDeviceTotalMem_v2)(&mut memory, device))?;
            // This leaves the address empty for a GPU that is not on a PCI bus.
            (driver.cuDeviceGetPCIBusId)(address.as_mut_ptr().cast(), 31, device);
        }
        let text = |bytes: &[u8]| {
            CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
        };
        Ok((
            text(&name),
            text(&address),
            memory,
            driver.has_attribute(ATTRIBUTE_INTEGRATED, device)?,
        ))
    };
    Ok((version, (0..count).map(describe).collect::<Result<_>>()?))
}

/// A GPU, whose context becomes current on any thread that selects it or copies to or from it. It does
/// not free its allocations, since a rank's process runs only one series.
pub(super) struct Gpu {
    driver: Driver,
    device: c_int,
    context: *mut c_void,
}

// SAFETY: any thread may use a context.
unsafe impl Send for Gpu {}

#[derive(Clone, Copy)]
pub(super) struct DeviceBuffer {
    address: u64,
    len: usize,
}

impl DeviceBuffer {
    pub fn capacity(&self) -> usize {
        self.len
    }

    pub fn pointer(&self) -> *mut u8 {
        std::ptr::without_provenance_mut(self.address as usize)
    }

    fn address_of(&self, offset: usize, len: usize) -> u64 {
        assert!(len <= self.len && offset <= self.len - len);
        self.address + offset as u64
    }
}

impl Gpu {
    pub fn select(ordinal: i32) -> Result<Self> {
        let driver = Driver::start()?;
        let (device, mut context) = (driver.device(ordinal)?, null_mut());
        // The primary context is the one that NCCL and MPI use.
        // SAFETY: the pointer is to a local variable.
        let status = unsafe { (driver.cuDevicePrimaryCtxRetain)(&mut context, device) };
        driver.check("cuDevicePrimaryCtxRetain", status)?;
        let gpu = Self { driver, device, context };
        gpu.make_current().map(|()| gpu)
    }

    fn make_current(&self) -> Result<()> {
        // SAFETY: the context came from the driver, and is never released.
        self.driver.check("cuCtxSetCurrent", unsafe { (self.driver.cuCtxSetCurrent)(self.context) })
    }

    /// Returns whether the GPU has a feature. A driver that does not know the attribute lacks it.
    fn supports(&self, attribute: c_int) -> bool {
        self.driver.has_attribute(attribute, self.device).unwrap_or(false)
    }

    pub fn has_gpu_direct(&self) -> bool {
        self.supports(ATTRIBUTE_GPU_DIRECT_RDMA)
    }

    pub fn is_integrated(&self) -> Result<bool> {
        self.driver.has_attribute(ATTRIBUTE_INTEGRATED, self.device)
    }

    /// Fails unless buffers of `needed` bytes would leave half of the GPU's free memory.
    pub fn check_room(&self, needed: usize) -> Result<()> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to local variables.
        self.driver.check("cuMemGetInfo", unsafe {
            (self.driver.cuMemGetInfo_v2)(&mut free, &mut total)
        })?;
        // An integrated GPU uses host memory, which the planner has already budgeted. Its driver
        // also does not count the page cache as free.
        if needed <= free / 2 || self.is_integrated()? {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "the buffers need {} MiB, and the limit is half of the GPU's free memory: {} MiB",
            needed >> 20,
            (free / 2) >> 20
        )))
    }

    pub fn allocate(&self, len: usize) -> Result<DeviceBuffer> {
        let mut address = 0;
        // SAFETY: the pointer is to a local variable.
        let status = unsafe { (self.driver.cuMemAlloc_v2)(&mut address, len) };
        self.driver.check("cuMemAlloc", status).map(|()| DeviceBuffer { address, len })
    }

    pub fn write(&self, buffer: &DeviceBuffer, offset: usize, data: &[u8]) -> Result<()> {
        let address = buffer.address_of(offset, data.len());
        self.make_current()?;
        // SAFETY: both ranges are in bounds. The copy may return before the GPU has the data, and
        // other streams do not wait for it, so the context is synchronised here.
        unsafe {
            let status = (self.driver.cuMemcpyHtoD_v2)(address, data.as_ptr(), data.len());
            self.driver.check("cuMemcpyHtoD", status)?;
            self.driver.check("cuCtxSynchronize", (self.driver.cuCtxSynchronize)())
        }
    }

    pub fn read(&self, buffer: &DeviceBuffer, offset: usize, data: &mut [u8]) -> Result<()> {
        let address = buffer.address_of(offset, data.len());
        self.make_current()?;
        // SAFETY: both ranges are in bounds, and the copy is complete when the call returns.
        let status =
            unsafe { (self.driver.cuMemcpyDtoH_v2)(data.as_mut_ptr(), address, data.len()) };
        self.driver.check("cuMemcpyDtoH", status)
    }

    pub fn create_stream(&self) -> Result<Stream> {
        let mut stream = null_mut();
        // SAFETY: the pointer is to a local variable.
        let status = unsafe { (self.driver.cuStreamCreate)(&mut stream, NON_BLOCKING_STREAM) };
        self.driver.check("cuStreamCreate", status).map(|()| stream)
    }

    /// # Safety
    /// `stream` must come from [`Gpu::create_stream`].
    pub unsafe fn is_idle(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the caller guarantees that the stream is valid.
        match unsafe { (self.driver.cuStreamQuery)(stream) } {
            NOT_READY => Ok(false),
            status => self.driver.check("cuStreamQuery", status).map(|()| true),
        }
    }
}
