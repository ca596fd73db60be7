//! RDMA verbs on reliable connections, for RoCE v2 and InfiniBand. libibverbs is opened at run time.
//!
//! Each rank makes an [`Endpoint`] for each stream. The controller passes their [`Card`]s round,
//! and once every rank has connected, any may send.

mod device;
mod direct;
mod link;
mod queue_pair;
mod verbs;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use device::Choice;

use super::{Communicator, Mesh, Patience, Place, Pump, Side};
use crate::data::Buffers;
use crate::{Error, Result};
use device::{Address, Device, Region};
use direct::{Direct, DirectPump};
use link::{RdmaLink, Regions};

/// What a rank's peers need to know of one of its streams.
#[derive(Deserialize, Serialize)]
pub struct Card {
    address: Address,
    /// Its address and key.
    sink: (u64, u32),
    /// Each peer, with the queue pair that is meant for it.
    queue_pairs: Vec<(usize, u32)>,
}

pub struct Endpoint {
    place: Place,
    address: Address,
    regions: Arc<Regions>,
    links: Vec<(usize, RdmaLink)>,
    buffers: Buffers,
}

/// An endpoint for each stream's buffers, all on one port.
pub fn open(
    choice: &Choice,
    place: Place,
    peers: &[usize],
    streams: Vec<Buffers>,
) -> Result<Vec<Endpoint>> {
    let device = Device::open(choice)?;
    let writable = verbs::ACCESS_LOCAL_WRITE | verbs::ACCESS_REMOTE_WRITE;
    let endpoint = |buffers: Buffers| {
        let regions = Arc::new(Regions {
            source: Region::register(&device, &buffers.source, verbs::ACCESS_LOCAL_WRITE)?,
            sink: Region::register(&device, &buffers.sink, writable)?,
        });
        let link = |&peer: &usize| Ok((peer, RdmaLink::new(&device, &regions)?));
        let links = peers.iter().map(link).collect::<Result<_>>()?;
        Ok(Endpoint { place, address: device.address, regions, links, buffers })
    };
    streams.into_iter().map(endpoint).collect()
}

impl Endpoint {
    pub fn card(&self) -> Card {
        Card {
            address: self.address,
            sink: (self.regions.sink.address, self.regions.sink.remote_key),
            queue_pairs: self
                .links
                .iter()
                .map(|(peer, link)| (*peer, link.pair.number()))
                .collect(),
        }
    }

    /// Takes every rank's card for this stream, and returns the smallest path MTU in bytes.
    /// `first_packet` is the same on all ranks, and new, so that no older packet is taken for ours.
    pub fn connect(&mut self, cards: &[&Card], first_packet: u32) -> Result<u32> {
        let mut mtu = self.address.mtu;
        for (peer, link) in &mut self.links {
            let card = cards[*peer];
            let ours = card.queue_pairs.iter().find(|(rank, _)| *rank == self.place.rank);
            let &(_, number) = ours.ok_or(Error::Invalid("a peer does not expect us".into()))?;
            link.pair.connect(&card.address, number, first_packet)?;
            link.destination = card.sink;
            mtu = mtu.min(card.address.mtu);
        }
        Ok(128 << mtu)
    }

    pub fn into_communicator(self, patience: Patience) -> Result<Box<dyn Communicator>> {
        let mesh = Mesh::new(self.place, self.links, self.buffers, patience)?;
        Ok(Box::new(Direct { mesh, patience }))
    }

    /// One end of steady traffic with the first peer, from or into one of the buffers.
    pub fn into_pump(mut self, side: Side) -> Box<dyn Pump> {
        let Buffers { source, sink } = self.buffers;
        let buffer = if side == Side::Source { source } else { sink };
        Box::new(DirectPump { link: self.links.swap_remove(0).1, buffer })
    }
}
