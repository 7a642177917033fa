//! Reads the API server's answers one object at a time, within a bound on the memory that they take together.

use std::ops::ControlFlow;

use http_body_util::BodyExt;
use hyper::http;
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, ListParams},
    client::Body,
    core::Request,
};
use tokio::sync::Semaphore;

use super::{
    raw::{Fields, RawObject},
    split::{Layout, Splitter},
};
use crate::model::fault::clip;

/// An object that is larger takes one of the `LARGE_OBJECTS` permits until it has been read.
const LARGE_BYTES: usize = 256 << 10;
/// etcd bounds each to a few MiB. Permits are given in turn, so a list of large objects delays others by one object.
static LARGE_OBJECTS: Semaphore = Semaphore::const_new(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server answered with an error.
    #[error("{message}")]
    Status { code: u16, message: String },
    #[error("{0}")]
    Transport(String),
}

impl Error {
    /// From the fields of a `Status`.
    pub fn from_status(status: &Fields<'_>, default_code: u16) -> Self {
        let code = status.get("code").unwrap_or(default_code);
        let message = status.get::<String>("message").map(|message| clip(&message, 1000));
        Self::Status { code, message: message.unwrap_or_else(|| format!("the API server answered {code}")) }
    }

    fn transport(error: impl std::fmt::Display) -> Self {
        Self::Transport(error.to_string())
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Transport(_) => None,
        }
    }
}

/// Builds the requests for a kind in one namespace, or in all.
pub fn requests(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace))
}

pub type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// The body of an answer that is no error.
pub struct Response(Body);

impl Response {
    pub async fn to(client: &Client, request: Built) -> Result<Self, Error> {
        let request = request.map_err(Error::transport)?.map(Body::from);
        let (head, body) = client.send(request).await.map_err(Error::transport)?.into_parts();
        if head.status.is_success() {
            return Ok(Self(body));
        }
        let code = head.status.as_u16();
        let error = Self(body).object(|status| Error::from_status(&status.fields, code)).await;
        Err(error.unwrap_or_else(|_| Error::from_status(&Fields::default(), code)))
    }

    /// Reads an answer that is one object.
    pub async fn object<T>(self, mut read: impl FnMut(&RawObject<'_>) -> T) -> Result<T, Error> {
        let mut found = None;
        let each = |text: &str| {
            found = Some(read(&RawObject::parse(text)));
            ControlFlow::Continue(())
        };
        self.each(Layout::Sequence, each).await?;
        found.ok_or_else(|| Error::transport("the answer holds no object"))
    }

    /// Gives each object's JSON to `read`, until that fails. Returns what surrounds the objects.
    pub async fn each(
        mut self,
        layout: Layout,
        mut read: impl FnMut(&str) -> ControlFlow<Error>,
    ) -> Result<Vec<u8>, Error> {
        let mut splitter = Splitter::new(layout);
        let mut permit = None;
        while let Some(frame) = self.0.frame().await {
            let frame = frame.map_err(Error::transport)?;
            let mut bytes = frame.data_ref().map_or(&[][..], |data| data);
            while let Some(object) = splitter.next(&mut bytes) {
                if let ControlFlow::Break(error) = read(&String::from_utf8_lossy(&object)) {
                    return Err(error);
                }
                drop(object);
                if permit.take().is_some() {
                    // Reading a large object takes long enough to delay a probe or a review.
                    tokio::task::yield_now().await;
                }
            }
            if splitter.buffered() > LARGE_BYTES && permit.is_none() {
                permit = LARGE_OBJECTS.acquire().await.ok();
            }
        }
        Ok(splitter.into_envelope())
    }
}

/// Where a page of a list ends.
pub struct PageEnd {
    pub version: String,
    pub continue_token: Option<String>,
}

/// Gives `read` each object of one page.
pub async fn list_page(
    client: &Client,
    request: Built,
    mut read: impl FnMut(&RawObject<'_>),
) -> Result<PageEnd, Error> {
    let each = |text: &str| {
        read(&RawObject::parse(text));
        ControlFlow::Continue(())
    };
    let envelope = Response::to(client, request).await?.each(Layout::List, each).await?;
    let envelope = String::from_utf8_lossy(&envelope);
    let metadata = Fields::parse(&envelope).map("metadata");
    Ok(PageEnd {
        // An answer that was cut short has an envelope that does not parse.
        version: metadata.get("resourceVersion").ok_or_else(|| Error::transport("the list is incomplete"))?,
        continue_token: metadata.get("continue").filter(|token: &String| !token.is_empty()),
    })
}

/// The list of the one object that has this name.
pub fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}
