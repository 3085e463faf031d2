//! Where a server listens.

use std::io;
use std::net::SocketAddr;
use std::str::FromStr;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

const BACKLOG: i32 = 1024;

/// `:PORT` is every address of IPv6 and of IPv4.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BindAddress {
    pub preferred: SocketAddr,
    /// For a machine that lacks the preferred address's family.
    fallback: SocketAddr,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected an address such as :8080, 127.0.0.1:8080 or [::1]:8080")]
pub struct InvalidAddress;

impl FromStr for BindAddress {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let parse = |text: String| text.parse().map_err(|_| InvalidAddress);
        let [preferred, fallback] = match text.split_once(':') {
            Some(("", port)) => [format!("[::]:{port}"), format!("0.0.0.0:{port}")],
            Some(("localhost", port)) => [format!("127.0.0.1:{port}"), format!("[::1]:{port}")],
            _ => [text.to_owned(), text.to_owned()],
        };
        Ok(Self { preferred: parse(preferred)?, fallback: parse(fallback)? })
    }
}

impl BindAddress {
    pub fn listen(self) -> io::Result<TcpListener> {
        match listen_on(self.preferred) {
            // Systems report a missing family in several ways. A port in use is not one of them.
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => listen_on(self.fallback),
            settled => settled,
        }
    }
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // The default is the node's sysctl `net.ipv6.bindv6only`.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read() {
        for (text, preferred, fallback) in [
            (":80", "[::]:80", "0.0.0.0:80"),
            ("localhost:80", "127.0.0.1:80", "[::1]:80"),
            ("[::1]:80", "[::1]:80", "[::1]:80"),
        ] {
            let read: BindAddress = text.parse().unwrap();
            assert_eq!(
                [read.preferred, read.fallback].map(|at| at.to_string()),
                [preferred, fallback]
            );
        }
        for text in ["80", ":", ":65536", "::1:80", "example.com:80"] {
            assert_eq!(text.parse::<BindAddress>(), Err(InvalidAddress), "{text}");
        }
    }

    #[tokio::test]
    async fn a_port_in_use_is_not_taken_for_a_missing_family() {
        let on = |port| format!("localhost:{port}").parse::<BindAddress>().unwrap().listen();
        let first = on(0).unwrap();
        let second = on(first.local_addr().unwrap().port());
        assert_eq!(second.unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
