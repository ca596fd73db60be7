//! Messages between two ranks, written with no handshake: each goes to the start of the peer's
//! sink, which the timing engine leaves alone during a span. This is what perftest measures.

use std::time::Duration;

use super::channel::RdmaChannel;
use crate::Result;
use crate::data::payload::{self, Key, POISON};
use crate::data::{Buffer, Dtype, Side};
use crate::transport::wait::Waiter;
use crate::transport::{
    Channel, CheckRange, Collective, Communicator, Mesh, Pump, RankInfo, WaitPolicy,
};

pub(super) struct OneSided {
    /// For collectives, and for messages small enough to be sent inline.
    pub mesh: Mesh<RdmaChannel>,
    pub wait_policy: WaitPolicy,
}

impl OneSided {
    /// Both ends have to choose alike, so this is what any card can inline or nearly as quickly send.
    const LARGEST_SENT: usize = 220;

    fn transfer(
        &mut self,
        peer: usize,
        bytes: usize,
        incoming: u64,
        unsent: &mut u64,
        send_all: bool,
    ) -> Result<()> {
        let mut waiter = Waiter::new(self.wait_policy);
        self.mesh.with_channel(peer, |channel| {
            let mut awaited = incoming * bytes as u64;
            while awaited > 0 || (send_all && *unsent > 0) {
                let posted = channel.write_messages(bytes, unsent)?;
                let arrived = if awaited > 0 { channel.take_written(awaited)? } else { 0 };
                awaited -= arrived;
                if posted > 0 || arrived > 0 {
                    waiter.progressed();
                } else {
                    waiter.pause(Some(channel), None)?;
                }
            }
            Ok(())
        })
    }
}

impl Communicator for OneSided {
    fn rank_info(&self) -> RankInfo {
        self.mesh.rank_info()
    }

    fn buffer(&mut self, side: Side) -> &mut [u8] {
        self.mesh.buffer(side)
    }

    fn send(&mut self, peer: usize, bytes: usize) -> Result<()> {
        match bytes {
            ..=Self::LARGEST_SENT => self.mesh.send(peer, bytes),
            _ => self.window(peer, bytes, 0, 1),
        }
    }

    fn recv(&mut self, peer: usize, bytes: usize) -> Result<()> {
        match bytes {
            ..=Self::LARGEST_SENT => self.mesh.recv(peer, bytes),
            _ => self.window(peer, bytes, 1, 0),
        }
    }

    fn window(
        &mut self,
        peer: usize,
        bytes: usize,
        incoming: u64,
        mut outgoing: u64,
    ) -> Result<()> {
        self.transfer(peer, bytes, incoming, &mut outgoing, true)
    }

    fn duplex(&mut self, peer: usize, bytes: usize, incoming: u64, unsent: &mut u64) -> Result<()> {
        self.transfer(peer, bytes, incoming, unsent, false)
    }

    fn directions_are_independent(&self) -> bool {
        true
    }

    fn collective(&mut self, collective: Collective, bytes: usize, dtype: Dtype) -> Result<()> {
        self.mesh.collective(collective, bytes, dtype)
    }

    fn allreduce_max(&mut self, values: [u64; 2]) -> Result<[u64; 2]> {
        self.mesh.allreduce_max(values)
    }
}

/// The sender's source, or the receiver's sink, again and again. The sender never pauses, so the
/// sink is only ever accessed as volatile memory.
pub(super) struct OneSidedPump {
    pub channel: RdmaChannel,
    pub buffer: Buffer,
}

impl OneSidedPump {
    fn sleep_unless(&self, moved: usize) -> Result<usize> {
        if moved == 0 {
            RdmaChannel::sleep(Some(&self.channel), None, Duration::ZERO)?;
        }
        Ok(moved)
    }
}

impl Pump for OneSidedPump {
    fn fill(&mut self, key: Key) {
        payload::fill(&mut self.buffer, key);
    }

    fn send(&mut self) -> Result<usize> {
        let posted = self.channel.write_messages(self.buffer.len(), &mut 1)?;
        self.sleep_unless(posted)
    }

    fn receive(&mut self) -> Result<usize> {
        let arrived = self.channel.take_written(u64::MAX)?;
        self.sleep_unless(arrived as usize)
    }

    fn poison(&mut self) -> Result<CheckRange> {
        self.buffer.fill_volatile(POISON);
        // What has been announced by now, and the message under way, may be older than the poison.
        self.channel.take_written(u64::MAX)?;
        let len = self.buffer.mapping().len();
        Ok(CheckRange { awaited: 3 * len, checked: len })
    }

    fn check(&self, len: usize, key: Key) -> Result<()> {
        payload::check(&self.buffer.to_vec_volatile()[..len], key)
    }
}
