//! The start of a client's connection.

use tokio_rustls::TlsAcceptor;

use super::{
    Error, Stream,
    messages::{message, read_untagged, send},
    startup::{Request, Startup},
};

pub enum Wish {
    Cancel([u8; 8]),
    Start(Startup),
}

/// Answers the requests for encryption. TLS is offered only because some clients insist on it.
pub async fn accept(stream: &mut Stream, tls: &TlsAcceptor) -> Result<Wish, Error> {
    let (mut may_ask_for_gss, mut may_ask_for_tls) = (true, true);
    loop {
        match Request::parse(&read_untagged(stream).await?)? {
            Request::Cancel(key) => return Ok(Wish::Cancel(key)),
            Request::Start(startup) => return Ok(Wish::Start(startup)),
            Request::Gss if std::mem::take(&mut may_ask_for_gss) => send(stream, b"N").await?,
            Request::Tls if std::mem::take(&mut may_ask_for_tls) => {
                send(stream, b"S").await?;
                let plain = std::mem::replace(stream, Box::new(tokio::io::empty()));
                *stream = Box::new(tls.accept(plain).await?);
            }
            Request::Gss | Request::Tls => return Err(Error::protocol("encryption was asked for twice")),
        }
    }
}

/// Tells the client that it is signed in, followed by what the database said then.
pub async fn admit(stream: &mut Stream, startup: &Startup, greeting: &[u8]) -> Result<(), Error> {
    Ok(send(stream, &[&startup.negotiation[..], &message(b'R', &[0; 4]), greeting].concat()).await?)
}
