//! MPI, through the library that mpi4py has already loaded and initialised.

mod api;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;

use serde::Deserialize;

use super::memory::Memory;
use super::{Collective, Communicator, RankInfo, Side};
use crate::data::{Buffers, Dtype};
use crate::{Error, Result};
use api::{Api, Handle, Status};

/// Messages in flight each way, as in OSU's bandwidth test.
const WINDOW: usize = 64;
const TAG: c_int = 7;
const GIBIBYTE: usize = 1 << 30;

/// What mpi4py knows and the C library's symbols do not tell.
#[derive(Deserialize)]
pub struct Handles {
    /// mpi4py's extension module, whose dependencies lead to its MPI.
    library: String,
    handle_bytes: usize,
    comm: u64,
    byte: u64,
    int64: u64,
    /// The type of a reduction's elements.
    element: u64,
    sum: u64,
    max: u64,
}

/// # Safety
/// MPI must be initialised, and `handles` must be its own.
pub unsafe fn attach(
    handles: &Handles,
    rank_info: RankInfo,
    gpu: Option<i32>,
    capacity: usize,
) -> Result<Box<dyn Communicator>> {
    let memory = Memory::new(capacity, gpu)?;
    match handles.handle_bytes {
        4 => Ok(Box::new(Mpi::<u32>::new(handles, rank_info, memory)?)),
        8 => Ok(Box::new(Mpi::<usize>::new(handles, rank_info, memory)?)),
        other => Err(Error::Unsupported(format!("this MPI's handles have {other} bytes"))),
    }
}

struct Mpi<H> {
    api: Api<H>,
    rank_info: RankInfo,
    memory: Memory,
    comm: H,
    byte: H,
    int64: H,
    element: H,
    sum: H,
    max: H,
    /// By size, types for messages that are too long to count in a C int.
    long_types: BTreeMap<usize, H>,
    requests: [H; 2 * WINDOW],
    statuses: [Status; 2 * WINDOW],
}

macro_rules! call {
    ($mpi:expr, $function:ident($($arg:expr),*)) => {{
        let function = $mpi.api.$function;
        // SAFETY: `attach`'s caller vouches for the handles. Each use takes its counts from the
        // length that `Memory::pointers` has checked, and waits for every request that it starts.
        match unsafe { function($($arg),*) } {
            0 => Ok(()),
            status => $mpi.api.explain(stringify!($function), status),
        }
    }};
}

impl<H: Handle> Mpi<H> {
    fn new(handles: &Handles, rank_info: RankInfo, memory: Memory) -> Result<Self> {
        Ok(Self {
            api: Api::load(&handles.library)?,
            rank_info,
            memory,
            comm: H::from_bits(handles.comm),
            byte: H::from_bits(handles.byte),
            int64: H::from_bits(handles.int64),
            element: H::from_bits(handles.element),
            sum: H::from_bits(handles.sum),
            max: H::from_bits(handles.max),
            long_types: BTreeMap::new(),
            requests: [H::default(); 2 * WINDOW],
            statuses: [Status::default(); 2 * WINDOW],
        })
    }

    /// A count and a type that come to `bytes`.
    #[inline]
    fn count_and_type(&mut self, bytes: usize) -> Result<(c_int, H)> {
        match c_int::try_from(bytes) {
            Ok(count) => Ok((count, self.byte)),
            Err(_) => Ok((1, self.long_type(bytes)?)),
        }
    }

    #[cold]
    fn long_type(&mut self, bytes: usize) -> Result<H> {
        if let Some(&known) = self.long_types.get(&bytes) {
            return Ok(known);
        }
        let (mut block, mut whole) = (H::default(), H::default());
        call!(self, MPI_Type_contiguous(GIBIBYTE as c_int, self.byte, &mut block))?;
        let counts = [bytes / GIBIBYTE, bytes % GIBIBYTE].map(|count| count as c_int);
        let (offsets, types) = ([0, (bytes - bytes % GIBIBYTE) as isize], [block, self.byte]);
        call!(
            self,
            MPI_Type_create_struct(
                2,
                counts.as_ptr(),
                offsets.as_ptr(),
                types.as_ptr(),
                &mut whole
            )
        )?;
        call!(self, MPI_Type_commit(&mut whole))?;
        self.long_types.insert(bytes, whole);
        Ok(whole)
    }
}

fn elements(bytes: usize, dtype: Dtype) -> Result<c_int> {
    let too_many = |_| Error::Unsupported("MPI cannot sum 2^31 elements or more at once".into());
    c_int::try_from(bytes / dtype.size()).map_err(too_many)
}

impl<H: Handle> Communicator for Mpi<H> {
    fn rank_info(&self) -> RankInfo {
        self.rank_info
    }

    fn buffers(&mut self) -> &mut Buffers {
        &mut self.memory.host
    }

    fn upload(&mut self, side: Side, range: Range<usize>) -> Result<()> {
        // Any long type is made now, so that it is not made inside a timed span.
        self.count_and_type(range.end)?;
        self.count_and_type(range.end / self.rank_info.ranks)?;
        self.memory.upload(side, range)
    }

    fn download(&mut self, bytes: usize) -> Result<()> {
        self.memory.download(bytes)
    }

    fn send(&mut self, peer: usize, bytes: usize) -> Result<()> {
        let ((source, _), (count, kind)) =
            (self.memory.pointers(bytes), self.count_and_type(bytes)?);
        call!(self, MPI_Send(source, count, kind, peer as c_int, TAG, self.comm))
    }

    fn recv(&mut self, peer: usize, bytes: usize) -> Result<()> {
        let ((_, sink), (count, kind)) = (self.memory.pointers(bytes), self.count_and_type(bytes)?);
        let status = self.statuses.as_mut_ptr();
        call!(self, MPI_Recv(sink, count, kind, peer as c_int, TAG, self.comm, status))
    }

    fn window(&mut self, peer: usize, bytes: usize, incoming: u64, outgoing: u64) -> Result<()> {
        let ((source, sink), (count, kind)) =
            (self.memory.pointers(bytes), self.count_and_type(bytes)?);
        let (peer, comm) = (peer as c_int, self.comm);
        let (requests, statuses) = (self.requests.as_mut_ptr(), self.statuses.as_mut_ptr());
        for done in (0..incoming.max(outgoing)).step_by(WINDOW) {
            let [receives, sends] =
                [incoming, outgoing].map(|all| WINDOW.min(all.saturating_sub(done) as usize));
            for slot in 0..receives {
                call!(self, MPI_Irecv(sink, count, kind, peer, TAG, comm, requests.add(slot)))?;
            }
            for slot in receives..receives + sends {
                call!(self, MPI_Isend(source, count, kind, peer, TAG, comm, requests.add(slot)))?;
            }
            call!(self, MPI_Waitall((receives + sends) as c_int, requests, statuses))?;
        }
        Ok(())
    }

    fn collective(&mut self, collective: Collective, bytes: usize, dtype: Dtype) -> Result<()> {
        let (source, sink) = self.memory.pointers(bytes);
        let (RankInfo { rank, ranks }, comm) = (self.rank_info, self.comm);
        let piece = bytes / ranks;
        let own = |buffer: *mut u8| buffer.wrapping_add(rank * piece);
        match collective {
            Collective::Allreduce => {
                let count = elements(bytes, dtype)?;
                call!(self, MPI_Allreduce(source, sink, count, self.element, self.sum, comm))
            }
            Collective::Reducescatter => {
                let count = elements(bytes, dtype)? / ranks as c_int;
                call!(
                    self,
                    MPI_Reduce_scatter_block(
                        source,
                        own(sink),
                        count,
                        self.element,
                        self.sum,
                        comm
                    )
                )
            }
            Collective::Allgather => {
                let (count, kind) = self.count_and_type(piece)?;
                call!(self, MPI_Allgather(own(source), count, kind, sink, count, kind, comm))
            }
            Collective::Alltoall => {
                let (count, kind) = self.count_and_type(piece)?;
                call!(self, MPI_Alltoall(source, count, kind, sink, count, kind, comm))
            }
            Collective::Broadcast => {
                let (count, kind) = self.count_and_type(bytes)?;
                call!(self, MPI_Bcast(if rank == 0 { source } else { sink }, count, kind, 0, comm))
            }
        }
    }

    fn allreduce_max(&mut self, values: [u64; 2]) -> Result<[u64; 2]> {
        let mut all = [0_u64; 2];
        let (source, sink) = (values.as_ptr().cast(), all.as_mut_ptr().cast());
        call!(self, MPI_Allreduce(source, sink, 2, self.int64, self.max, self.comm))?;
        Ok(all)
    }
}
