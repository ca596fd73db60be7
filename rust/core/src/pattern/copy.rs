//! Back-to-back copies within one rank, from its source to its own sink.

use super::pair::message_from;
use super::{Timing, Workload};
use crate::Result;
use crate::data::Region;
use crate::transport::Communicator;

pub(super) struct CopyLoop;

impl Workload for CopyLoop {
    fn timing(&self) -> Timing {
        Timing {
            operations_per_iteration: 1,
            granularity: 1,
            pipelined: true,
            sender_runs_ahead: false,
            ranks_drift_apart: false,
            paced_per_rank: false,
        }
    }

    fn inputs(&self, bytes: usize, seed: u64) -> Vec<Region> {
        message_from(0, bytes, seed)
    }

    fn outputs(&self, bytes: usize, seed: u64) -> Vec<Region> {
        self.inputs(bytes, seed)
    }

    fn run(&mut self, comm: &mut dyn Communicator, bytes: usize, iterations: u64) -> Result<()> {
        comm.window(0, bytes, 0, iterations)
    }
}
