//! Just enough LDAP for Postgres to ask a test whether a password is right.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

const SUCCESS: u8 = 0;
const INVALID_CREDENTIALS: u8 = 49;

/// Returns the rule of pg_hba.conf by which `role` logs in through it.
pub fn start(role: &str, is_right: impl Fn(&str) -> bool + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            answer_bind(stream, &is_right);
        }
    });
    format!(
        "hostssl all {role} 127.0.0.1/32 ldap ldapserver=127.0.0.1 ldapport={port} ldapprefix=cn="
    )
}

fn answer_bind(mut stream: TcpStream, is_right: impl Fn(&str) -> bool) -> Option<()> {
    let message = element(&mut stream)?;
    let mut message = &message[..];
    let id = *element(&mut message)?.first()?;
    let request = element(&mut message)?;
    let mut request = &request[..];
    // After the version and the name.
    let password = std::iter::from_fn(|| element(&mut request)).nth(2)?;
    let result = match is_right(&String::from_utf8_lossy(&password)) {
        true => SUCCESS,
        false => INVALID_CREDENTIALS,
    };
    stream
        .write_all(&[0x30, 12, 2, 1, id, 0x61, 7, 10, 1, result, 4, 0, 4, 0])
        .ok()
}

/// The content of the next one, in BER.
fn element(input: &mut impl Read) -> Option<Vec<u8>> {
    let mut take = |length: usize| {
        let mut bytes = vec![0; length];
        input.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    let length = match take(2)?[1] {
        short @ ..0x80 => usize::from(short),
        long => take(usize::from(long & 0x7f))?
            .iter()
            .fold(0, |high, &low| high << 8 | usize::from(low)),
    };
    take(length)
}
