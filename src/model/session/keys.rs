//! The keys that Sessions rest on.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{aead, digest, hmac};

/// A P-256 public key, as the digest by which Envoy recognises it.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin(String);

impl Pin {
    /// How the DER of every uncompressed P-256 SubjectPublicKeyInfo starts. The point's 64 bytes follow.
    const P256: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
                          \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00\x04";

    /// Messages never repeat the text, which may be a private key.
    pub fn of_public_key(text: &str) -> Result<Self, String> {
        if text.contains("PRIVATE KEY") {
            return Err("holds a private key; make a new pair, and send only the public key".into());
        }
        let blocks = pem::parse_many(text).unwrap_or_default();
        match &blocks[..] {
            [key]
                if key.tag() == "PUBLIC KEY"
                    && key.contents().strip_prefix(Self::P256).is_some_and(|point| point.len() == 64) =>
            {
                Ok(Self(BASE64_STANDARD.encode(digest::digest(&digest::SHA256, key.contents()))))
            }
            _ => Err(
                "is not one P-256 public key in PEM; `tollgate connect` makes one, and so does `openssl pkey -pubout`"
                    .into(),
            ),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A P-256 key with a certificate that it signed itself, all in PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: String,
    pub private_key: String,
    pub public_key: String,
}

/// Signs what admission stamps on a Session.
pub struct SigningKey(hmac::Key);

impl SigningKey {
    pub const BYTES: usize = 32;

    pub fn new(bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= Self::BYTES).then(|| Self(hmac::Key::new(hmac::HMAC_SHA256, bytes)))
    }

    pub(super) fn sign(&self, message: &str) -> String {
        BASE64_STANDARD.encode(hmac::sign(&self.0, message.as_bytes()))
    }

    /// Encrypts `text`. The nonce follows from it, so that admitting a request twice gives the same stamp.
    pub(super) fn seal(&self, context: &str, text: &str) -> Option<String> {
        let nonce = *hmac::sign(&self.0, format!("nonce {context} {text}").as_bytes()).as_ref().first_chunk()?;
        let mut sealed = text.as_bytes().to_vec();
        let unique = aead::Nonce::assume_unique_for_key(nonce);
        self.cipher()?.seal_in_place_append_tag(unique, aead::Aad::from(context), &mut sealed).ok()?;
        Some(BASE64_STANDARD.encode([&nonce[..], &sealed].concat()))
    }

    pub(super) fn unseal(&self, context: &str, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let nonce = aead::Nonce::assume_unique_for_key(*nonce);
        Some(self.cipher()?.open_in_place(nonce, aead::Aad::from(context), sealed).ok()?.to_vec())
    }

    /// No signed text is this label, as each starts with a bracket.
    fn cipher(&self) -> Option<aead::LessSafeKey> {
        let key = hmac::sign(&self.0, b"cipher");
        aead::UnboundKey::new(&aead::CHACHA20_POLY1305, key.as_ref()).map(aead::LessSafeKey::new).ok()
    }

    pub(super) fn has_signed(&self, message: &str, signature: &str) -> bool {
        BASE64_STANDARD.decode(signature).is_ok_and(|tag| hmac::verify(&self.0, message.as_bytes(), &tag).is_ok())
    }
}

/// What the Secret `NAME-sessions` holds.
pub struct SessionKeys {
    pub signing: SigningKey,
    /// What every Envoy presents. It grants nothing, and stands in each Proxy's ConfigMap.
    pub envoy: Identity,
    /// What Tollgate presents to a pod's control port.
    pub control: Identity,
    pub control_pin: Pin,
}
