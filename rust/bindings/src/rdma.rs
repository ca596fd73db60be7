use netbench_core::data::{Buffer, Buffers, Side};
use netbench_core::transport::rdma::{self, Endpoint, EndpointAddress};
use pyo3::prelude::*;

use crate::flow::Pumps;
use crate::raise;
use crate::session::{Session, Setup};

/// A rank's endpoints on one port, a stream each.
#[pyclass(unsendable, module = "netbench._core")]
pub struct RdmaConnections {
    setup: Setup,
    streams: Vec<Endpoint>,
}

#[pymethods]
impl RdmaConnections {
    /// With `one_way`, rank 0 has only a source and rank 1 only a sink, which locks less memory.
    #[new]
    fn new(setup: Setup, choice: &Bound<PyAny>, one_way: bool) -> PyResult<Self> {
        let choice = pythonize::depythonize(choice)?;
        let buffer = |user: usize| {
            Buffer::new(if one_way && setup.rank_info.rank != user { 1 } else { setup.capacity })
        };
        let buffers = |&cpu| Ok((Buffers { source: buffer(0)?, sink: buffer(1)? }, cpu));
        let streams = (setup.cpus.iter().map(buffers).collect::<Result<_, _>>())
            .and_then(|buffers| rdma::open(&choice, setup.rank_info, &setup.peers(), buffers));
        Ok(Self { streams: streams.map_err(raise)?, setup })
    }

    fn endpoints<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let addresses: Vec<_> = self.streams.iter().map(Endpoint::address).collect();
        Ok(pythonize::pythonize(py, &addresses)?)
    }

    fn connect(&mut self, endpoints: &Bound<PyAny>, first_packet: u32) -> PyResult<u32> {
        let by_rank: Vec<Vec<EndpointAddress>> = pythonize::depythonize(endpoints)?;
        let mut mtu = 0;
        for (stream, endpoint) in self.streams.iter_mut().enumerate() {
            let addresses: Vec<_> = by_rank.iter().map(|streams| &streams[stream]).collect();
            // SAFETY: the addresses are those of this series' ranks, which all go on to `session`,
            // or all to `pumps`.
            mtu = unsafe { endpoint.connect(&addresses, first_packet) }.map_err(raise)?;
        }
        Ok(mtu)
    }

    fn session(&mut self, py: Python) -> PyResult<Session> {
        let (streams, wait_policy) = (std::mem::take(&mut self.streams), self.setup.wait_policy());
        Session::open(py, &self.setup, || {
            streams.into_iter().map(|stream| stream.into_communicator(wait_policy)).collect()
        })
    }

    fn pumps(&mut self) -> Pumps {
        let side = if self.setup.rank_info.rank == 0 { Side::Source } else { Side::Sink };
        Pumps::new(&self.setup, self.streams.drain(..).map(|one| one.into_pump(side)).collect())
    }
}
