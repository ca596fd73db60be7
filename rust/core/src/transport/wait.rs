use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};

use super::Channel;
use crate::error::IoContext;
use crate::{Error, Result};

/// The longest that a waiting thread goes without looking at its deadline.
const WAKE_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// How a rank waits for its peers.
#[derive(Clone, Copy, Debug)]
pub struct WaitPolicy {
    /// Only a rank with a core of its own may spin: otherwise it holds up the one it waits for.
    pub spin: bool,
    /// How long nothing may move before the peer counts as lost.
    pub stall: Duration,
}

/// One spell of waiting. It reads the clock only once spinning has failed.
pub(crate) struct Waiter {
    wait_policy: WaitPolicy,
    tries: u32,
    idle_since: Option<Instant>,
}

impl Waiter {
    #[inline]
    pub fn new(wait_policy: WaitPolicy) -> Self {
        Self { wait_policy, tries: 0, idle_since: None }
    }

    #[inline]
    pub fn progressed(&mut self) {
        self.tries = 0;
        self.idle_since = None;
    }

    /// Spins for [`Channel::COALESCE`] at the start of a spell.
    #[inline]
    pub fn coalesce<C: Channel>(&self) {
        if self.wait_policy.spin && self.tries == 0 && !C::COALESCE.is_zero() {
            let start = Instant::now();
            while start.elapsed() < C::COALESCE {
                std::hint::spin_loop();
            }
        }
    }

    #[inline]
    pub fn pause<C: Channel>(&mut self, reader: Option<&C>, writer: Option<&C>) -> Result<()> {
        if self.wait_policy.spin && self.tries < C::SPINS {
            self.tries += 1;
            std::hint::spin_loop();
            return Ok(());
        }
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        if idle > self.wait_policy.stall {
            return Err(Error::Stalled(self.wait_policy.stall));
        }
        C::sleep(reader, writer, idle)
    }
}

/// Waiting for a change in shared memory, which has nothing to block on.
pub(crate) fn yield_or_nap(idle: Duration) {
    if idle < Duration::from_millis(100) {
        std::thread::yield_now();
    } else {
        std::thread::sleep(Duration::from_micros(100));
    }
}

pub(crate) fn wait_for(files: &mut [PollFd]) -> Result<()> {
    match poll(files, Some(&WAKE_EVERY)) {
        Err(rustix::io::Errno::INTR) => Ok(()),
        outcome => outcome.map(drop).context("wait for the network"),
    }
}
