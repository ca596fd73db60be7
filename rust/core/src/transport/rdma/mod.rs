//! RDMA verbs on reliable connections, for RoCE v2 and InfiniBand. libibverbs is opened at run time.
//!
//! Each rank makes an [`Endpoint`] for each stream. The controller passes their addresses round, and
//! once every rank has connected, any may send.

mod channel;
mod device;
mod locked_memory;
mod one_sided;
mod queue_pair;
mod verbs;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use device::PortSelection;

use super::{Communicator, Mesh, Pump, RankInfo, WaitPolicy};
use crate::data::{Buffers, Side};
use crate::{Error, Result, affinity};
use channel::{RdmaChannel, Regions};
use device::{Device, MemoryRegion, PortAddress};
use one_sided::{OneSided, OneSidedPump};

/// What a rank's peers need to know of one of its streams.
#[derive(Deserialize, Serialize)]
pub struct EndpointAddress {
    port: PortAddress,
    /// Its address and key.
    sink: (u64, u32),
    /// Each peer, with the queue pair that is meant for it.
    queue_pairs: Vec<(usize, u32)>,
}

pub struct Endpoint {
    rank_info: RankInfo,
    port: PortAddress,
    regions: Arc<Regions>,
    channels: Vec<(usize, RdmaChannel)>,
    buffers: Buffers,
}

/// An endpoint for each stream's untouched buffers and its processor, all on one port.
pub fn open(
    selection: &PortSelection,
    rank_info: RankInfo,
    peers: &[usize],
    streams: Vec<(Buffers, Option<usize>)>,
) -> Result<Vec<Endpoint>> {
    let device = Device::open(selection)?;
    let writable = verbs::ACCESS_LOCAL_WRITE | verbs::ACCESS_REMOTE_WRITE;
    let endpoint = |buffers: Buffers| {
        let regions = Arc::new(Regions {
            source: MemoryRegion::register(&device, &buffers.source, verbs::ACCESS_LOCAL_WRITE)?,
            sink: MemoryRegion::register(&device, &buffers.sink, writable)?,
        });
        let channel = |&peer: &usize| Ok((peer, RdmaChannel::new(&device, &regions)?));
        let channels = peers.iter().map(channel).collect::<Result<_>>()?;
        Ok(Endpoint { rank_info, port: device.address, regions, channels, buffers })
    };
    // Registering faults every page in on the caller's NUMA node, and pins it there for good.
    streams.into_iter().map(|(buffers, cpu)| affinity::run_on(cpu, || endpoint(buffers))).collect()
}

impl Endpoint {
    pub fn address(&self) -> EndpointAddress {
        EndpointAddress {
            port: self.port,
            sink: (self.regions.sink.address(), self.regions.sink.remote_key),
            queue_pairs: self
                .channels
                .iter()
                .map(|(peer, channel)| (*peer, channel.pair.number()))
                .collect(),
        }
    }

    /// Takes every rank's address for this stream, and returns the smallest path MTU in bytes.
    /// `first_psn` is the same on all ranks, and new, so that no older packet passes for ours.
    ///
    /// # Safety
    /// The peers can then write to the sink at any time, and it must not be borrowed while they do.
    /// So all ranks must run the same rounds of a `Session`, or be the two ends of a `Flow`.
    pub unsafe fn connect(
        &mut self,
        addresses: &[&EndpointAddress],
        first_psn: u32,
    ) -> Result<u32> {
        let mut mtu = self.port.mtu;
        for (peer, channel) in &mut self.channels {
            let remote = addresses[*peer];
            let ours = remote.queue_pairs.iter().find(|(rank, _)| *rank == self.rank_info.rank);
            let &(_, number) = ours.ok_or(Error::Invalid("a peer does not expect us".into()))?;
            channel.pair.connect(&remote.port, number, first_psn)?;
            channel.destination = remote.sink;
            mtu = mtu.min(remote.port.mtu);
        }
        Ok(128 << mtu)
    }

    pub fn into_communicator(self, wait_policy: WaitPolicy) -> Result<Box<dyn Communicator>> {
        let mesh = Mesh::new(self.rank_info, self.channels, self.buffers, wait_policy)?;
        Ok(Box::new(OneSided { mesh, wait_policy }))
    }

    /// One end of steady traffic with the first peer, from or into one of the buffers.
    pub fn into_pump(mut self, side: Side) -> Box<dyn Pump> {
        let Buffers { source, sink } = self.buffers;
        let buffer = if side == Side::Source { source } else { sink };
        Box::new(OneSidedPump { channel: self.channels.swap_remove(0).1, buffer })
    }
}
