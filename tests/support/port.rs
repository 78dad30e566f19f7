//! Loopback ports for servers that listen later, or never.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// An address that refuses connections until a server listens on it, and that Linux gives to no
/// one else while this process lives. The server must set `SO_REUSEADDR`, as nearly all do.
///
/// Listening and then closing would not do: the port could be given out again, and a process that
/// another thread is starting keeps a copy of the listener open for a moment.
pub fn reserve() -> SocketAddr {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    std::mem::forget(socket);
    address
}
