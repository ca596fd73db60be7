//! Making the connections. The lower rank dials the higher, and opens with the series' token.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, SocketAddrV6, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, Socket, Type};

use super::{TcpChannel, wait_for};
use crate::error::IoContext;
use crate::{Error, Result};

pub type Token = [u8; 16];

/// The token, the caller's rank and the stream's number.
const HANDSHAKE: usize = 16 + 4 + 4;
/// How many callers may be waited on for their handshake. The oldest makes room for a new one.
const MOST_PENDING: usize = 512;

/// A network card: its name, and its index in the kernel.
#[derive(Clone)]
struct Device {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    name: String,
    index: u32,
}

/// One rank's end: a port on one address of one device. Its outgoing connections use both too.
pub struct Listener {
    socket: TcpListener,
    address: IpAddr,
    device: Device,
}

/// Connections by peer and stream.
type Connections = BTreeMap<(usize, usize), TcpStream>;

impl Device {
    fn named(name: &str) -> Result<Self> {
        let text = std::ffi::CString::new(name).context("find the interface")?;
        // SAFETY: `text` is a C string that outlives the call.
        match unsafe { libc::if_nametoindex(text.as_ptr()) } {
            0 => Err(io::Error::last_os_error()).context("find the interface"),
            index => Ok(Self { name: name.into(), index }),
        }
    }

    /// A link-local address means something only together with the device that it is reached by.
    fn locate(&self, address: IpAddr, port: u16) -> SocketAddr {
        match address {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, port, 0, self.index).into()
            }
            _ => SocketAddr::new(address, port),
        }
    }

    /// An address alone would not do: the routing table picks the card, whatever the source is.
    fn socket(&self, address: IpAddr) -> Result<Socket> {
        let local = self.locate(address, 0);
        let socket =
            Socket::new(Domain::for_address(local), Type::STREAM, None).context("open a socket")?;
        #[cfg(target_os = "linux")]
        let bound = socket.bind_device(Some(self.name.as_bytes()));
        #[cfg(not(target_os = "linux"))]
        let bound = match address {
            IpAddr::V4(_) => socket.bind_device_by_index_v4(std::num::NonZero::new(self.index)),
            IpAddr::V6(_) => socket.bind_device_by_index_v6(std::num::NonZero::new(self.index)),
        };
        bound.context("bind to the interface (before Linux 5.7, this needs CAP_NET_RAW)")?;
        socket.bind(&local.into()).context("bind to the interface's address")?;
        Ok(socket)
    }
}

impl Listener {
    pub fn bind(address: IpAddr, device: &str) -> Result<Self> {
        let device = Device::named(device)?;
        let socket = device.socket(address)?;
        socket.listen(4096).context("listen")?;
        socket.set_nonblocking(true).context("listen")?;
        Ok(Self { socket: socket.into(), address, device })
    }

    pub fn port(&self) -> Result<u16> {
        Ok(self.socket.local_addr().context("read the port")?.port())
    }

    /// Returns, for each stream, a channel to each of `peers`, and closes the port.
    pub fn connect(
        self,
        rank: usize,
        peers: &BTreeMap<usize, (IpAddr, u16)>,
        streams: usize,
        token: Token,
        timeout: Duration,
    ) -> Result<Vec<Vec<(usize, TcpChannel)>>> {
        let mut connections = Connections::new();
        for (&peer, &(address, port)) in peers.range(rank + 1..) {
            for stream in 0..streams {
                let handshake =
                    [&token[..], &(rank as u32).to_be_bytes(), &(stream as u32).to_be_bytes()]
                        .concat();
                connections.insert((peer, stream), self.dial(address, port, &handshake, timeout)?);
            }
        }
        let is_expected =
            |(peer, stream)| peer < rank && peers.contains_key(&peer) && stream < streams;
        // Twice as long, so that a caller who cannot get through reports the reason first.
        let deadline = Instant::now() + 2 * timeout;
        let mut pending = VecDeque::new();
        while connections.len() < peers.len() * streams {
            if Instant::now() > deadline {
                return Err(io::Error::from(ErrorKind::TimedOut)).context("accept a peer");
            }
            self.admit(&mut pending)?;
            for socket in std::mem::take(&mut pending) {
                match read_handshake(&socket, token) {
                    Handshake::Incomplete => pending.push_back(socket),
                    Handshake::From(caller) if is_expected(caller) => {
                        connections.entry(caller).or_insert(socket);
                    }
                    Handshake::From(_) | Handshake::Stray => {}
                }
            }
        }
        let mut by_stream: Vec<Vec<_>> = (0..streams).map(|_| Vec::new()).collect();
        for ((peer, stream), socket) in connections {
            by_stream[stream].push((peer, TcpChannel::new(socket)?));
        }
        Ok(by_stream)
    }

    fn dial(
        &self,
        address: IpAddr,
        port: u16,
        handshake: &[u8],
        timeout: Duration,
    ) -> Result<TcpStream> {
        let remote = self.device.locate(address, port);
        let mut socket = self.device.socket(self.address)?;
        socket
            .connect_timeout(&remote.into(), timeout)
            .and_then(|()| socket.write_all(handshake))
            .map_err(|source| Error::Connect { address: address.to_string(), source })?;
        Ok(socket.into())
    }

    /// Waits for a caller or a handshake, and takes in new callers.
    fn admit(&self, pending: &mut VecDeque<TcpStream>) -> Result<()> {
        let callers = pending.iter().map(|socket| PollFd::new(socket, PollFlags::IN));
        let mut sockets: Vec<_> =
            callers.chain([PollFd::new(&self.socket, PollFlags::IN)]).collect();
        wait_for(&mut sockets)?;
        for socket in self.socket.incoming().map_while(io::Result::ok).take(MOST_PENDING / 2) {
            socket.set_nonblocking(true).context("accept a peer")?;
            if pending.len() == MOST_PENDING {
                pending.pop_front();
            }
            pending.push_back(socket);
        }
        Ok(())
    }
}

enum Handshake {
    Incomplete,
    Stray,
    From((usize, usize)),
}

fn read_handshake(mut socket: &TcpStream, token: Token) -> Handshake {
    let mut bytes = [0; HANDSHAKE];
    match socket.peek(&mut bytes) {
        Ok(HANDSHAKE) if bytes[..16] == token && socket.read_exact(&mut bytes).is_ok() => {
            let numbers = bytes[16..].as_chunks::<4>().0;
            let number = |index: usize| u32::from_be_bytes(numbers[index]) as usize;
            Handshake::From((number(0), number(1)))
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => Handshake::Incomplete,
        Ok(1..HANDSHAKE) => Handshake::Incomplete,
        _ => Handshake::Stray,
    }
}
