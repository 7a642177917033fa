//! Whole messages, and the errors that a client is told of.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// No message before the first query is longer.
const MAX_WHOLE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
}

impl Error {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    pub fn protocol(message: impl Into<String>) -> Self {
        Self::new("08P01", message)
    }

    pub fn connection(message: impl Into<String>) -> Self {
        Self::new("08006", message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new("28000", message)
    }

    /// From the body of an ErrorResponse.
    pub fn parse(body: &[u8]) -> Self {
        let text = |type_| String::from_utf8_lossy(error_field(body, type_)).into_owned();
        Self { code: text(b'C'), message: text(b'M') }
    }

    /// Whether the same request may work later.
    pub fn is_passing(&self) -> bool {
        ["080", "53", "55", "57"].iter().any(|class| self.code.starts_with(class))
    }

    pub fn response(&self) -> Vec<u8> {
        let [code, text] = [&self.code, &self.message].map(|text| text.replace('\0', " "));
        message(b'E', format!("SFATAL\0VFATAL\0C{code}\0MTollgate: {text}\0\0").as_bytes())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::connection(format!("the connection failed: {error}"))
    }
}

pub fn error_field(body: &[u8], type_: u8) -> &[u8] {
    body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[type_])).unwrap_or_default()
}

pub fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &untagged(body)].concat()
}

/// The form of a connection's first message.
pub fn untagged(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// Reads nothing past the message, so that what follows can be given to TLS or to the relay.
pub async fn read_untagged(stream: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>, Error> {
    let length = stream.read_u32().await? as usize;
    if !(4..=MAX_WHOLE_BYTES).contains(&length) {
        return Err(Error::protocol(format!(
            "a start-up message claims {length} bytes; is this PostgreSQL's protocol?"
        )));
    }
    let mut body = vec![0; length - 4];
    stream.read_exact(&mut body).await?;
    Ok(body)
}

pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Result<(u8, Vec<u8>), Error> {
    Ok((stream.read_u8().await?, read_untagged(stream).await?))
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
