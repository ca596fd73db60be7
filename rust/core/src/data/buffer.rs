use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use memmap2::MmapMut;

use crate::Result;
use crate::error::IoContext;

const HUGE_PAGE: usize = 2 << 20;

/// Memory for messages, on huge pages where the kernel gives them.
pub struct Buffer {
    map: MmapMut,
    start: usize,
    len: usize,
    file: Option<Arc<File>>,
}

/// What a rank sends from, and what it receives into.
pub struct Buffers {
    pub source: Buffer,
    pub sink: Buffer,
}

/// Where a file-backed buffer lies, so that a transport can send it by `sendfile`.
#[derive(Clone)]
pub struct FileRange {
    pub file: Arc<File>,
    address: usize,
    len: usize,
}

impl FileRange {
    /// The offset of `data` in the file, if it is part of this buffer.
    pub fn offset_of(&self, data: &[u8]) -> Option<u64> {
        let offset = (data.as_ptr() as usize).checked_sub(self.address)?;
        (offset + data.len() <= self.len).then_some(offset as u64)
    }
}

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        let padded = len.max(1).next_multiple_of(HUGE_PAGE) + HUGE_PAGE;
        let map = MmapMut::map_anon(padded).context("allocate a buffer")?;
        // Huge pages are only a speed-up, so a kernel without them is no error.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let start = map.as_ptr().align_offset(HUGE_PAGE);
        Ok(Self { map, start, len, file: None })
    }

    /// A buffer that is also a file, which the kernel can send without copying.
    #[cfg(target_os = "linux")]
    pub fn file_backed(len: usize) -> Result<Self> {
        use rustix::fs::{MemfdFlags, memfd_create};
        use rustix::mm::{MapFlags, ProtFlags, mmap};
        const MADV_COLLAPSE: libc::c_int = 25;

        let padded = len.max(1).next_multiple_of(HUGE_PAGE);
        let memory =
            memfd_create("netbench", MemfdFlags::CLOEXEC).context("create a memory file")?;
        let file = File::from(memory);
        file.set_len(padded as u64).context("size a memory file")?;
        // A huge page needs an aligned address, which only laying the file over a buffer ensures.
        let mut buffer = Self::new(len)?;
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the range lies inside the buffer's own mapping, to which nothing refers yet. The
        // file has no name, so only this mapping ever writes to it.
        unsafe { mmap(buffer.as_mut_ptr().cast(), padded, access, flags, &file, 0) }
            .context("map a memory file")?;
        // Collapsing works where huge shared memory is off, but needs a page in each huge page.
        buffer.iter_mut().step_by(HUGE_PAGE).for_each(|byte| *byte = 1);
        // SAFETY: the range is the one just mapped, and the advice keeps its contents.
        unsafe { libc::madvise(buffer.as_mut_ptr().cast(), padded, MADV_COLLAPSE) };
        buffer.file = Some(Arc::new(file));
        Ok(buffer)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn file_backed(_len: usize) -> Result<Self> {
        Err(crate::Error::Unsupported("zerocopy needs Linux".into()))
    }

    pub fn file_range(&self) -> Option<FileRange> {
        Some(FileRange { file: self.file.clone()?, address: self.as_ptr() as usize, len: self.len })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.map[self.start..self.start + self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..self.start + self.len]
    }
}

impl Buffers {
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self { source: Buffer::new(len)?, sink: Buffer::new(len)? })
    }
}
