//! What the other tests take for granted of their helpers.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};

use tokio::net::TcpSocket;

use crate::support::port;

#[test]
fn a_reserved_port_is_held_and_refuses_until_its_server_listens() {
    let address = port::reserve();
    assert_eq!(
        TcpSocket::new_v4()
            .unwrap()
            .bind(address)
            .unwrap_err()
            .kind(),
        ErrorKind::AddrInUse
    );
    assert_eq!(
        TcpStream::connect(address).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );

    let server = TcpListener::bind(address).unwrap();
    let client = TcpStream::connect(address).unwrap();
    assert_eq!(server.accept().unwrap().1, client.local_addr().unwrap());
}
