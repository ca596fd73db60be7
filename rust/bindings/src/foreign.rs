//! A transport written in Python, whose calls into Python are part of what is measured.

use std::ops::Range;

use netbench_core::data::{Buffers, Dtype};
use netbench_core::transport::{Collective, Communicator, RankInfo, Side};
use netbench_core::{Error, Result};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::raise;
use crate::session::{Session, Setup, only};

struct Foreign {
    object: Py<PyAny>,
    rank_info: RankInfo,
    buffers: Buffers,
    queued: bool,
}

/// `transport` has a method for each of `Communicator`'s and each collective, with `agree` for
/// `allreduce_max`. Its `attach` is given the addresses of the source and the sink.
#[pyfunction]
pub fn open_foreign(
    py: Python,
    setup: Setup,
    transport: Py<PyAny>,
    queued: bool,
) -> PyResult<Session> {
    let mut buffers = Buffers::new(setup.capacity).map_err(raise)?;
    let addresses = [&mut buffers.source, &mut buffers.sink]
        .map(|buffer| buffer.as_mut_ptr().expose_provenance());
    transport.call_method1(py, "attach", (addresses,))?;
    let foreign = Foreign { object: transport, rank_info: setup.rank_info, buffers, queued };
    Session::open(py, &setup, || Ok(only(foreign)))
}

fn failed(error: PyErr) -> Error {
    Error::Library { call: "the Python transport", reason: error.to_string() }
}

impl Foreign {
    fn call(&self, method: &str, args: impl for<'py> PyCallArgs<'py>) -> Result<()> {
        Python::attach(|py| {
            self.object.call_method1(py, PyString::intern(py, method), args).map(drop)
        })
        .map_err(failed)
    }
}

impl Communicator for Foreign {
    fn rank_info(&self) -> RankInfo {
        self.rank_info
    }

    fn buffers(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    fn upload(&mut self, side: Side, range: Range<usize>) -> Result<()> {
        self.call("upload", (side == Side::Sink, range.start, range.end))
    }

    fn download(&mut self, bytes: usize) -> Result<()> {
        self.call("download", (bytes,))
    }

    fn send(&mut self, peer: usize, bytes: usize) -> Result<()> {
        self.call("send", (peer, bytes))
    }

    fn recv(&mut self, peer: usize, bytes: usize) -> Result<()> {
        self.call("recv", (peer, bytes))
    }

    fn window(&mut self, peer: usize, bytes: usize, incoming: u64, outgoing: u64) -> Result<()> {
        self.call("window", (peer, bytes, incoming, outgoing))
    }

    fn collective(&mut self, collective: Collective, bytes: usize, _: Dtype) -> Result<()> {
        let method = match collective {
            Collective::Allreduce => "allreduce",
            Collective::Allgather => "allgather",
            Collective::Reducescatter => "reducescatter",
            Collective::Broadcast => "broadcast",
            Collective::Alltoall => "alltoall",
        };
        self.call(method, (bytes,))
    }

    fn is_queued(&self) -> bool {
        self.queued
    }

    fn complete(&mut self) -> Result<()> {
        if self.queued { self.call("complete", ()) } else { Ok(()) }
    }

    fn allreduce_max(&mut self, values: [u64; 2]) -> Result<[u64; 2]> {
        Python::attach(|py| self.object.call_method1(py, "agree", (values,))?.extract(py))
            .map_err(failed)
    }
}
